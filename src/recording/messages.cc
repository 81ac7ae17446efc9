#include "recording/messages.h"

#include <utility>

#include "recording/operation_columns.h"
#include "recording/tagged_fields.h"

namespace laggard::recording {
namespace {

struct StoredSchema {
  template <typename Message, typename Visitor>
  static void VisitFields(Message& m, Visitor&& field);

  static std::string Pack(const std::vector<Operation>& operations) {
    return operations.empty() ? std::string() : EncodeOperations(operations);
  }
  static void Unpack(std::string_view content, std::vector<Operation>& operations) {
    operations.clear();
    OperationDecoder decoder(content);
    decoder.Decode(decoder.remaining(), operations);
  }

  static std::string Pack(const std::vector<uint32_t>& indexes) {
    std::string out;
    for (const uint32_t index : indexes) PutVarint(out, index);
    return out;
  }
  static void Unpack(std::string_view content, std::vector<uint32_t>& indexes) {
    for (Cursor numbers(content); !numbers.done();)
      indexes.push_back(static_cast<uint32_t>(numbers.Varint()));
  }

  static std::string Pack(const std::vector<Reading>& readings);
  static void Unpack(std::string_view content, std::vector<Reading>& readings);

  static void Unpack(std::string_view content, Function& function) {
    const uint64_t number = Cursor(content).Varint();
    function = number < kFunctionCount ? static_cast<Function>(number) : Function::kUnknown;
  }
};

// The one list of stored fields, for writing and reading. Add tags; never change or reuse one.
template <typename Message, typename Visitor>
void StoredSchema::VisitFields(Message& m, Visitor&& field) {
  if constexpr (Is<Message, Identity>) {
    field(1, m.recording_id);
    field(2, m.segment);
    field(3, m.process);
  } else if constexpr (Is<Message, Process>) {
    field(1, m.host);
    field(2, m.pid);
    field(3, m.global_rank);
    field(4, m.world_size);
    field(5, m.slurm);
    field(6, m.job_id);
    field(7, m.nccl_version);
    field(8, m.settings);
    field(9, m.kernel_events);
    field(10, m.simulated);
  } else if constexpr (Is<Message, SlurmIdentity>) {
    field(1, m.cluster);
    field(2, m.job);
    field(3, m.step);
    field(4, m.restart_count);
  } else if constexpr (Is<Message, std::pair<std::string, std::string>>) {
    field(1, m.first);
    field(2, m.second);
  } else if constexpr (Is<Message, CommunicatorList>) {
    field(1, m.communicators);
  } else if constexpr (Is<Message, Communicator>) {
    field(1, m.index);
    field(2, m.id);
    field(3, m.name);
    field(4, m.size);
    field(5, m.rank);
    field(6, m.node_count);
    field(7, m.device);
    field(8, m.gpu.index);
    field(9, m.gpu.uuid);
    field(10, m.gpu.pci_address);
    field(11, m.sequence_spans_functions);
    field(12, m.finished_below);
  } else if constexpr (Is<Message, History>) {
    field(1, m.serial);
    field(2, m.operations);
    field(3, m.rest.clocks);
    field(4, m.rest.complete_up_to);
    field(5, m.rest.ended);
    field(6, m.rest.life);
    field(7, m.rest.notes);
    field(8, m.rest.network_sends);
  } else if constexpr (Is<Message, ClockPair>) {
    field(1, m.device);
    field(2, m.host_ns);
    field(3, m.device_ns);
  } else if constexpr (Is<Message, CommunicatorEnd>) {
    field(1, m.communicator);
    field(2, m.host_ns);
  } else if constexpr (Is<Message, SignOfLife>) {
    field(1, m.host_ns);
    field(2, m.cpu_time_ns);
    field(3, m.io_bytes);
    field(4, m.operations_issued);
    field(5, m.operations_lost);
    field(6, m.unseen);
    field(7, m.unfinished);
    field(8, m.exited);
  } else if constexpr (Is<Message, NetworkSends>) {
    field(1, m.communicator);
    field(2, m.peer);
    field(3, m.steps);
    field(4, m.bytes);
    field(5, m.send_wait_ns);
    field(6, m.peer_wait_ns);
  } else if constexpr (Is<Message, DeviceList>) {
    field(1, m.devices);
    field(2, m.labels);
  } else if constexpr (Is<Message, NumberedDevice>) {
    field(1, m.number);
    field(2, m.device.kind);
    field(3, m.device.name);
    field(4, m.device.gpu.index);
    field(5, m.device.gpu.uuid);
    field(6, m.device.gpu.pci_address);
    field(7, m.device.pid);
  } else if constexpr (Is<Message, Label>) {
    field(1, m.device);
    field(2, m.property);
    field(3, m.text);
  } else if constexpr (Is<Message, StoredSample>) {
    field(1, m.serial);
    field(2, m.rest.host_ns);
    field(3, m.device_numbers);
    field(4, m.rest.readings);
    field(5, m.rest.events);
    field(6, m.rest.unreadable);
    field(7, m.rest.sees_xids);
  } else if constexpr (Is<Message, NodeEvent>) {
    field(1, m.device);
    field(2, m.kind);
    field(3, m.code);
    field(4, m.fatal);
    field(5, m.time_ns);
    field(6, m.count);
    field(7, m.text);
  } else if constexpr (Is<Message, Unreadable>) {
    field(1, m.device);
    field(2, m.check);
    field(3, m.reason);
  } else if constexpr (Is<Message, StoredProfile>) {
    field(1, m.serial);
    field(2, m.profile.kind);
    field(3, m.profile.start_ns);
    field(4, m.profile.end_ns);
    field(5, m.profile.disturbing);
    field(6, m.profile.frames);
    field(7, m.profile.stacks);
    field(8, m.profile.notes);
  } else if constexpr (Is<Message, Frame>) {
    field(1, m.kind);
    field(2, m.name);
    field(3, m.file);
    field(4, m.line);
  } else if constexpr (Is<Message, StackTime>) {
    field(1, m.frames);
    field(2, m.ns);
    field(3, m.count);
    field(4, m.off_cpu);
    field(5, m.main_thread);
  } else {
    static_assert(Is<Message, UnseenCalls>);
    field(1, m.function);
    field(2, m.count);
  }
}

std::string StoredSchema::Pack(const std::vector<Reading>& readings) {
  std::string out;
  uint64_t device = 0;
  for (const Reading& reading : readings) {
    PutVarint(out, ZigZag(reading.device - std::exchange(device, reading.device)));
    PutVarint(out, static_cast<uint64_t>(reading.metric));
    PutVarint(out, ZigZag(static_cast<uint64_t>(reading.value)));
  }
  return out;
}

void StoredSchema::Unpack(std::string_view content, std::vector<Reading>& readings) {
  readings.clear();
  uint32_t device = 0;
  for (Cursor numbers(content); !numbers.done();) {
    device += static_cast<uint32_t>(UnZigZag(numbers.Varint()));
    const auto metric = static_cast<Metric>(numbers.Varint());
    readings.push_back({device, metric, static_cast<int64_t>(UnZigZag(numbers.Varint()))});
  }
}

using Stored = TaggedFields<StoredSchema>;

}  // namespace

std::string Encode(const Identity& identity) { return Stored::Content(identity); }
std::string Encode(const CommunicatorList& list) { return Stored::Content(list); }
std::string Encode(const History& history) { return Stored::Content(history); }
std::string Encode(const DeviceList& list) { return Stored::Content(list); }
std::string Encode(const StoredSample& sample) { return Stored::Content(sample); }
std::string Encode(const StoredProfile& profile) { return Stored::Content(profile); }

void Decode(std::string_view content, Identity& identity) { Stored::Take(content, identity); }
void Decode(std::string_view content, CommunicatorList& list) { Stored::Take(content, list); }
void Decode(std::string_view content, History& history) { Stored::Take(content, history); }
void Decode(std::string_view content, DeviceList& list) { Stored::Take(content, list); }
void Decode(std::string_view content, StoredSample& sample) { Stored::Take(content, sample); }
void Decode(std::string_view content, StoredProfile& profile) { Stored::Take(content, profile); }

}  // namespace laggard::recording
