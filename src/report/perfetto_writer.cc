// Perfetto's native format: a series of TracePacket protobufs. The field numbers are those of
// protos/perfetto/trace/perfetto_trace.proto.
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <system_error>
#include <tuple>
#include <vector>

#include "base/file_descriptor.h"
#include "report/labels.h"
#include "report/proto_message.h"
#include "report/timeline_writer.h"

namespace laggard {
namespace {

enum TraceField : uint8_t { kPacket = 1 };
enum PacketField : uint8_t {
  kTimestamp = 8,
  kSequenceId = 10,
  kTrackEvent = 11,
  kTrackDescriptor = 60
};
enum TrackField : uint8_t {
  kUuid = 1,
  kTrackName = 2,
  kParentUuid = 5,
  kChildOrdering = 11,
  kSiblingOrder = 12
};
enum EventField : uint8_t { kAnnotation = 4, kType = 9, kTrackUuid = 11, kEventName = 23 };
enum AnnotationField : uint8_t { kUintValue = 3, kStringValue = 6, kAnnotationName = 10 };
enum EventType : uint8_t { kSliceBegin = 1, kSliceEnd = 2, kInstant = 3 };
constexpr uint64_t kExplicitOrdering = 3;

constexpr size_t kWriteBytes = 1 << 20;
constexpr int64_t kNeverNs = std::numeric_limits<int64_t>::max();

ProtoMessage Named(std::string_view name) { return ProtoMessage().Bytes(kEventName, name); }

ProtoMessage Annotated(const AlignedOperation& operation) {
  ProtoMessage event = Named(Name(operation.function));
  const auto text = [&](std::string_view name, std::string_view value) {
    event.Nested(kAnnotation,
                 ProtoMessage().Bytes(kAnnotationName, name).Bytes(kStringValue, value));
  };
  const auto number = [&](std::string_view name, uint64_t value) {
    event.Nested(kAnnotation,
                 ProtoMessage().Bytes(kAnnotationName, name).Number(kUintValue, value));
  };
  text("communicator", CommunicatorLabel(operation.communicator));
  if (operation.sequence != kUnknownSequence) number("sequence", operation.sequence);
  if (operation.bytes > 0) number("bytes", operation.bytes);
  if (operation.data_type != DataType::kUnknown) text("data_type", Name(operation.data_type));
  if (operation.peer >= 0) number("peer", operation.peer);
  if (operation.timing != Timing::kTrusted) text("timing", Name(operation.timing));
  return event;
}

// Perfetto has no negative times.
bool IsTime(std::optional<int64_t> ns) { return ns && *ns >= 0; }

class PerfettoWriter : public TimelineWriter {
 public:
  explicit PerfettoWriter(const std::string& path)
      : file_(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
    if (!file_.valid()) throw std::system_error(errno, std::generic_category());
  }

  void Add(const std::string& job_id, const RankIdentity& rank,
           std::span<const AlignedOperation> operations) override {
    std::vector<AlignedOperation> by_start(operations.begin(), operations.end());
    std::ranges::stable_sort(by_start, {}, &AlignedOperation::start_ns);
    RankTracks& tracks = TracksOf(job_id, rank);
    for (const AlignedOperation& operation : by_start) {
      if (IsTime(operation.start_ns)) {
        AddSlice(tracks, operation);
      } else if (IsTime(operation.enqueue_ns)) {
        if (tracks.untimed == 0) tracks.untimed = AddTrack("issued, no GPU time", tracks.group, 0);
        AddEvent(kInstant, tracks.untimed, *operation.enqueue_ns, Annotated(operation));
      } else {
        continue;
      }
      ++written_;
    }
  }

  uint64_t Finish() override {
    Flush();
    return written_;
  }

 private:
  // Slices on one track must nest, so operations that overlap go on different lanes.
  struct Lane {
    uint64_t track = 0;
    int64_t busy_until_ns = 0;
  };
  struct RankTracks {
    uint64_t group = 0;
    uint64_t untimed = 0;
    std::vector<Lane> lanes;
  };

  RankTracks& TracksOf(const std::string& job_id, const RankIdentity& rank) {
    uint64_t& job = jobs_[job_id];
    if (job == 0) job = AddTrack(job_id.empty() ? "job" : "job " + job_id, 0, 0);
    const std::string label = RankLabel(rank);
    RankTracks& tracks = ranks_[{job, label, rank.pid, rank.gpu.uuid + rank.gpu.pci_address}];
    if (tracks.group == 0) tracks.group = AddTrack(label, job, rank.rank.value_or(0));
    return tracks;
  }

  uint64_t TakeLane(RankTracks& tracks, int64_t start_ns, int64_t end_ns) {
    std::vector<Lane>& lanes = tracks.lanes;
    auto lane = std::ranges::find_if(lanes, [&](Lane l) { return l.busy_until_ns <= start_ns; });
    if (lane == lanes.end()) {
      const auto number = static_cast<int32_t>(lanes.size() + 1);
      lane = lanes.insert(lane,
                          {AddTrack(fmt::format("operations {}", number), tracks.group, number)});
    }
    lane->busy_until_ns = end_ns;
    return lane->track;
  }

  // An operation that never finished stays open, which Perfetto draws to the end of the trace.
  void AddSlice(RankTracks& tracks, const AlignedOperation& operation) {
    const int64_t start_ns = *operation.start_ns;
    const int64_t end_ns = std::max(start_ns, operation.end_ns.value_or(kNeverNs));
    const uint64_t track = TakeLane(tracks, start_ns, end_ns);
    AddEvent(kSliceBegin, track, start_ns, Annotated(operation));
    if (!operation.end_ns) return;
    if (operation.wait_ns) {
      const int64_t met_ns =
          start_ns + std::clamp<int64_t>(*operation.wait_ns, 0, end_ns - start_ns);
      AddPart("wait", track, start_ns, met_ns);
      AddPart("transfer", track, met_ns, end_ns);
    }
    AddEvent(kSliceEnd, track, end_ns);
  }

  void AddPart(std::string_view name, uint64_t track, int64_t start_ns, int64_t end_ns) {
    if (start_ns == end_ns) return;
    AddEvent(kSliceBegin, track, start_ns, Named(name));
    AddEvent(kSliceEnd, track, end_ns);
  }

  uint64_t AddTrack(std::string_view name, uint64_t parent, int32_t order) {
    ProtoMessage track;
    track.Number(kUuid, ++last_track_).Bytes(kTrackName, ValidUtf8(name));
    if (parent != 0) track.Number(kParentUuid, parent).Number(kSiblingOrder, order);
    track.Number(kChildOrdering, kExplicitOrdering);
    AddPacket(ProtoMessage().Nested(kTrackDescriptor, track));
    return last_track_;
  }

  void AddEvent(EventType type, uint64_t track, int64_t time_ns, ProtoMessage event = {}) {
    event.Number(kType, type).Number(kTrackUuid, track);
    AddPacket(ProtoMessage().Number(kTimestamp, time_ns).Nested(kTrackEvent, event));
  }

  void AddPacket(ProtoMessage& packet) {
    unwritten_.Nested(kPacket, packet.Number(kSequenceId, 1));
    if (unwritten_.bytes().size() >= kWriteBytes) Flush();
  }

  void Flush() {
    if (!file_.WriteAll(unwritten_.bytes()))
      throw std::system_error(errno, std::generic_category());
    unwritten_ = {};
  }

  FileDescriptor file_;
  ProtoMessage unwritten_;
  std::map<std::string, uint64_t> jobs_;
  std::map<std::tuple<uint64_t, std::string, std::optional<int64_t>, std::string>, RankTracks>
      ranks_;
  uint64_t last_track_ = 0;
  uint64_t written_ = 0;
};

}  // namespace

std::unique_ptr<TimelineWriter> MakePerfettoWriter(const std::string& path) {
  return std::make_unique<PerfettoWriter>(path);
}

}  // namespace laggard
