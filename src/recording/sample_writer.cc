#include "recording/sample_writer.h"

#include <map>
#include <span>
#include <tuple>
#include <unordered_map>

#include "recording/frame.h"
#include "recording/new_identity.h"
#include "recording/segment_files.h"

namespace laggard {
namespace {

using recording::AppendFrame;
using recording::BlockType;

// Neighbours come and go, so devices that have not been seen for this long are forgotten.
constexpr uint64_t kSamplesRemembered = 600;

// The segments of one writer, each of which begins by saying who wrote it.
class IdentifiedFiles {
 public:
  IdentifiedFiles(std::string folder, Process process, const std::string& who, BlockType type,
                  uint64_t max_bytes)
      : type_(type),
        identity_(recording::NewIdentity(std::move(process))),
        files_(std::move(folder), FileStem(identity_, who), max_bytes) {}

  bool CanAppend(size_t bytes) { return files_.CanAppend(bytes); }
  std::error_code Append(const std::string& frames) { return files_.Append(frames); }

  std::error_code StartSegment(const std::string& frames) {
    identity_.segment = files_.next_number();
    std::string who;
    AppendFrame(who, type_, Encode(identity_));
    return files_.StartSegment(recording::FileHeader() + who + who + frames);
  }

 private:
  BlockType type_;
  recording::Identity identity_;
  recording::SegmentFiles files_;
};

struct DeviceOrder {
  static auto Key(const Device& device) {
    return std::tie(device.kind, device.gpu.index, device.pid, device.name, device.gpu.uuid,
                    device.gpu.pci_address);
  }
  bool operator()(const Device& a, const Device& b) const { return Key(a) < Key(b); }
};

// `stacks` with only the frames that they use.
Profile PartOf(const Profile& whole, std::span<const StackTime> stacks) {
  Profile part{whole.kind, whole.start_ns, whole.end_ns, whole.disturbing};
  part.notes = whole.notes;
  std::unordered_map<uint32_t, uint32_t> renumbered;
  for (const StackTime& stack : stacks) {
    for (uint32_t& frame : part.stacks.emplace_back(stack).frames) {
      const auto [entry, is_new] = renumbered.try_emplace(frame, part.frames.size());
      if (is_new) part.frames.push_back(whole.frames.at(frame));
      frame = entry->second;
    }
  }
  return part;
}

}  // namespace

struct NodeWriter::State {
  struct Known {
    uint32_t number = 0;
    uint64_t last_serial = 0;
    bool declared = false;  // in this segment, with these labels
    std::map<Property, std::string> labels;
  };
  using Entry = std::map<Device, Known, DeviceOrder>::iterator;

  std::vector<Entry> Remember(const NodeSample& sample) {
    if (serial % kSamplesRemembered == 0) {
      std::erase_if(devices, [&](const auto& entry) {
        return entry.second.last_serial + kSamplesRemembered < serial;
      });
    }
    std::vector<Entry> entries;
    for (const Device& device : sample.devices) {
      const auto [entry, is_new] = devices.try_emplace(device);
      if (is_new) entry->second.number = next_number++;
      entry->second.last_serial = serial;
      entries.push_back(entry);
    }
    for (const Label& label : sample.labels) {
      Known& known = entries.at(label.device)->second;
      std::string& text = known.labels[label.property];
      if (text == label.text) continue;
      text = label.text;
      known.declared = false;
    }
    return entries;
  }

  // Samples depend on these, so they are written twice.
  static std::string Declarations(const std::vector<Entry>& entries) {
    recording::DeviceList list;
    for (const Entry& entry : entries) {
      const Known& known = entry->second;
      if (known.declared) continue;
      list.devices.push_back({known.number, entry->first});
      for (const auto& [property, text] : known.labels)
        list.labels.push_back({known.number, property, text});
    }
    std::string frame;
    if (!list.devices.empty()) AppendFrame(frame, BlockType::kDevices, Encode(list));
    return frame + frame;
  }

  IdentifiedFiles files;
  std::map<Device, Known, DeviceOrder> devices;
  uint32_t next_number = 0;
  uint64_t serial = 0;
};

NodeWriter::NodeWriter(std::string folder, std::string host, uint64_t max_bytes)
    : state_(new State{{std::move(folder), Process{.host = std::move(host)}, "node",
                        BlockType::kNodeIdentity, max_bytes}}) {}

NodeWriter::~NodeWriter() = default;

std::error_code NodeWriter::Write(const NodeSample& sample) {
  const std::vector<State::Entry> entries = state_->Remember(sample);
  recording::StoredSample stored{.serial = state_->serial++,
                                 .rest = {.host_ns = sample.host_ns,
                                          .readings = sample.readings,
                                          .events = sample.events,
                                          .unreadable = sample.unreadable,
                                          .sees_xids = sample.sees_xids}};
  for (const State::Entry& entry : entries) stored.device_numbers.push_back(entry->second.number);
  std::string frame;
  if (!AppendFrame(frame, BlockType::kSample, Encode(stored)))
    return std::make_error_code(std::errc::message_size);

  std::error_code error;
  if (const std::string addition = State::Declarations(entries) + frame;
      state_->files.CanAppend(addition.size())) {
    error = state_->files.Append(addition);
  } else {
    for (auto& entry : state_->devices) entry.second.declared = false;
    error = state_->files.StartSegment(State::Declarations(entries) + frame);
  }
  for (const State::Entry& entry : entries) entry->second.declared |= !error;
  return error;
}

struct ProfileWriter::State {
  State(std::string folder, Process process, const std::string& who, uint64_t max_bytes)
      : files(std::move(folder), std::move(process), who, BlockType::kProfileIdentity, max_bytes) {}

  IdentifiedFiles files;
  uint64_t serial = 0;
};

ProfileWriter::ProfileWriter(std::string folder, Process process, uint64_t max_bytes) {
  const std::string who = std::to_string(process.pid.value_or(0)) + "-profile";
  state_ = std::make_unique<State>(std::move(folder), std::move(process), who, max_bytes);
}

ProfileWriter::~ProfileWriter() = default;

// NOLINTNEXTLINE(misc-no-recursion): each call has half of the stacks.
std::error_code ProfileWriter::Write(const Profile& profile) {
  std::string frame;
  if (AppendFrame(frame, BlockType::kProfile,
                  Encode(recording::StoredProfile{state_->serial, profile}))) {
    ++state_->serial;
    return state_->files.CanAppend(frame.size()) ? state_->files.Append(frame)
                                                 : state_->files.StartSegment(frame);
  }
  const std::span<const StackTime> stacks = profile.stacks;
  if (stacks.size() < 2) return std::make_error_code(std::errc::message_size);
  const std::error_code first = Write(PartOf(profile, stacks.first(stacks.size() / 2)));
  const std::error_code second = Write(PartOf(profile, stacks.subspan(stacks.size() / 2)));
  return first ? first : second;
}

}  // namespace laggard
