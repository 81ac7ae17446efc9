#include <zlib.h>

#include <map>
#include <stdexcept>

#include "base/text.h"
#include "report/flame_writers.h"
#include "report/labels.h"
#include "report/proto_message.h"

namespace laggard {
namespace {

// The fields of pprof's profile.proto.
struct ProfileField {
  static constexpr int kSampleType = 1, kSample = 2, kMapping = 3, kLocation = 4, kFunction = 5,
                       kStringTable = 6, kTimeNanos = 9, kDurationNanos = 10, kComment = 13,
                       kDefaultSampleType = 14;
};
struct ValueTypeField {
  static constexpr int kType = 1, kUnit = 2;
};
struct SampleField {
  static constexpr int kLocationId = 1, kValue = 2, kLabel = 3;
};
struct LabelField {
  static constexpr int kKey = 1, kText = 2;
};
struct MappingField {
  static constexpr int kId = 1, kHasFunctions = 7, kHasFileNames = 8, kHasLineNumbers = 9;
};
struct LocationField {
  static constexpr int kId = 1, kMappingId = 2, kLine = 4;
};
struct LineField {
  static constexpr int kFunctionId = 1, kLine = 2;
};
struct FunctionField {
  static constexpr int kId = 1, kName = 2, kFileName = 4;
};

std::string Gzip(std::string bytes) {
  constexpr int kWithGzipHeader = MAX_WBITS + 16;
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kWithGzipHeader, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  const bool whole = deflate(&stream, Z_FINISH) == Z_STREAM_END && stream.total_in == bytes.size();
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  if (!whole)
    throw std::runtime_error("the profile is too large for pprof; narrow --from and --to");
  return packed;
}

class PprofWriter {
 public:
  explicit PprofWriter(const FlameGraph& graph) : graph_(graph) { Text(""); }

  std::string Write() && {
    if (graph_.differential()) {
      for (const char* type : {"rank", "peers", "excess"}) AddSampleType(type);
      profile_.Number(ProfileField::kDefaultSampleType, Text("excess"));
    } else {
      AddSampleType(graph_.kind == ProfileKind::kCuda ? "gpu" : "wall");
    }
    profile_.Number(ProfileField::kTimeNanos, graph_.start_ns)
        .Number(ProfileField::kDurationNanos, graph_.covered_ns)
        .Number(ProfileField::kComment, Text(FlameTitle(graph_)));
    AddFunctions();
    for (uint32_t i = 1; i < graph_.nodes.size(); ++i) AddNode(i);
    return Gzip(profile_.bytes());
  }

 private:
  static constexpr int kOnlyMapping = 1;

  int64_t Text(const std::string& text) {
    const auto [place, added] = texts_.try_emplace(text, texts_.size());
    if (added) profile_.Bytes(ProfileField::kStringTable, text);
    return place->second;
  }

  void AddSampleType(const std::string& type) {
    profile_.Nested(ProfileField::kSampleType,
                    ProtoMessage()
                        .Number(ValueTypeField::kType, Text(type))
                        .Number(ValueTypeField::kUnit, Text("nanoseconds")));
  }

  void AddFunctions() {
    // It tells pprof that there is no binary to look symbols up in.
    profile_.Nested(ProfileField::kMapping, ProtoMessage()
                                                .Number(MappingField::kId, kOnlyMapping)
                                                .Number(MappingField::kHasFunctions, 1)
                                                .Number(MappingField::kHasFileNames, 1)
                                                .Number(MappingField::kHasLineNumbers, 1));
    for (size_t i = 0; i < graph_.frames.size(); ++i) {
      const Frame& frame = graph_.frames[i];
      profile_.Nested(
          ProfileField::kFunction,
          ProtoMessage()
              .Number(FunctionField::kId, i + 1)
              .Number(FunctionField::kName, Text(FlameName(frame)))
              .Number(FunctionField::kFileName, Text(Printable(ValidUtf8(frame.file)))));
    }
  }

  void AddNode(uint32_t id) {
    const FlameGraph::Node& node = graph_.nodes[id];
    const ProtoMessage line = ProtoMessage()
                                  .Number(LineField::kFunctionId, node.frame + 1)
                                  .Number(LineField::kLine, node.line);
    profile_.Nested(ProfileField::kLocation, ProtoMessage()
                                                 .Number(LocationField::kId, id)
                                                 .Number(LocationField::kMappingId, kOnlyMapping)
                                                 .Nested(LocationField::kLine, line));
    if (graph_.differential()) {
      if (node.ns > 0 || node.peers_ns > 0)
        AddSample(id, {node.ns, node.peers_ns, node.ns - node.peers_ns}, false);
      return;
    }
    if (node.ns > node.off_cpu_ns) AddSample(id, {node.ns - node.off_cpu_ns}, false);
    if (node.off_cpu_ns > 0) AddSample(id, {node.off_cpu_ns}, true);
  }

  void AddSample(uint32_t end, std::initializer_list<int64_t> values, bool off_cpu) {
    ProtoMessage sample;
    for (uint32_t node = end; node != 0; node = graph_.nodes[node].parent)
      sample.Number(SampleField::kLocationId, node);
    for (const int64_t value : values) sample.Number(SampleField::kValue, value);
    if (off_cpu) {
      sample.Nested(SampleField::kLabel, ProtoMessage()
                                             .Number(LabelField::kKey, Text("state"))
                                             .Number(LabelField::kText, Text("off-cpu")));
    }
    profile_.Nested(ProfileField::kSample, sample);
  }

  const FlameGraph& graph_;
  ProtoMessage profile_;
  std::map<std::string, int64_t> texts_;
};

}  // namespace

std::string PprofProfile(const FlameGraph& graph) { return PprofWriter(graph).Write(); }

}  // namespace laggard
