#include "model/operation.h"

#include <array>

namespace laggard {
namespace {

template <typename Enum, size_t kCount>
std::string_view Lookup(const std::array<const char*, kCount>& names, Enum value) {
  const auto index = static_cast<size_t>(value);
  return names[index < kCount ? index : 0];
}

}  // namespace

double BusBandwidthFactor(Function function, int ranks) {
  const double others_share = ranks > 0 ? (ranks - 1.0) / ranks : 1;
  switch (function) {
    case Function::kAllReduce:
      return 2 * others_share;
    case Function::kAllGather:
    case Function::kReduceScatter:
    case Function::kAllToAll:
    case Function::kGather:
    case Function::kScatter:
      return others_share;
    default:
      return 1;
  }
}

std::string_view Name(Function function) {
  static constexpr std::array<const char*, kFunctionCount> kNames = {
      "collective", "AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce",  "Send",
      "Recv",       "AllToAll",  "Gather",    "Scatter",       "Barrier",   "SendRecv"};
  return Lookup(kNames, function);
}

std::string_view Name(DataType type) {
  static constexpr std::array kNames = {"unknown",  "int8",       "uint8",     "int32",   "uint32",
                                        "int64",    "uint64",     "float16",   "float32", "float64",
                                        "bfloat16", "float8e4m3", "float8e5m2"};
  return Lookup(kNames, type);
}

std::string_view Name(Algorithm algorithm) {
  static constexpr std::array kNames = {"unknown",       "TREE", "RING",      "COLLNET_DIRECT",
                                        "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"};
  return Lookup(kNames, algorithm);
}

std::string_view Name(Protocol protocol) {
  static constexpr std::array kNames = {"unknown", "LL", "LL128", "SIMPLE"};
  return Lookup(kNames, protocol);
}

std::string_view Name(Timing timing) {
  static constexpr std::array kNames = {"untimed",    "trusted",  "duration_only",
                                        "distrusted", "enqueued", "started"};
  return Lookup(kNames, timing);
}

}  // namespace laggard
