#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

namespace laggard {

// The numbers of these enums are stored in recordings: add to them, never renumber.
enum class Function : uint8_t {
  kUnknown,  // a collective that the input does not name
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kReduce,
  kSend,
  kRecv,
  kAllToAll,
  kGather,
  kScatter,
  kBarrier,
  kSendRecv,  // a kernel of Sends and Recvs whose peers the input does not give
};
inline constexpr int kFunctionCount = 13;

enum class DataType : uint8_t {
  kUnknown,
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
  kFloat8E4M3,
  kFloat8E5M2,
};

enum class Algorithm : uint8_t {
  kUnknown,
  kTree,
  kRing,
  kCollNetDirect,
  kCollNetChain,
  kNvls,
  kNvlsTree,
  kPat,
};

enum class Protocol : uint8_t { kUnknown, kLl, kLl128, kSimple };

// What an operation's `start_ns` and `end_ns` are worth.
enum class Timing : uint8_t {
  kUntimed,       // no stamps were asked for, or none came
  kTrusted,       // both are right, on the rank's device clock
  kDurationOnly,  // their difference is right; `end_ns` is some time after the real end
  kDistrusted,    // stamps came and failed validation
  kEnqueued,      // unfinished, and not known to have started
  kStarted,       // unfinished; `start_ns` is right
};

inline constexpr uint64_t kUnknownSequence = std::numeric_limits<uint64_t>::max();

// One collective, Send or Recv, as one rank saw it.
struct Operation {
  // Rises with each operation that the process issues.
  uint64_t issue_order = 0;
  // The same on all ranks of a collective: its number within (communicator, function). For Send
  // and Recv, its number among those from that sender to that receiver on the communicator.
  uint64_t sequence = 0;
  // The size as nccl-tests defines it, so the whole buffer for AllGather and ReduceScatter.
  // 0 when unknown.
  uint64_t bytes = 0;
  int64_t enqueue_ns = 0;  // host clock, Unix time; 0 when unknown
  int64_t start_ns = 0;    // device clock (see Block::clocks)
  int64_t end_ns = 0;
  uint32_t communicator = 0;  // Communicator::index
  // Consecutive operations with the same non-zero value ran in one kernel launch.
  uint32_t batch = 0;
  int32_t peer = -1;  // the peer or root, as a rank of the communicator; -1 when none or unknown
  Function function = Function::kUnknown;
  DataType data_type = DataType::kUnknown;
  Algorithm algorithm = Algorithm::kUnknown;
  Protocol protocol = Protocol::kUnknown;
  Timing timing = Timing::kUntimed;
  bool in_graph = false;  // replayed from a CUDA graph, so `enqueue_ns` is not the caller's time
  // The rank communicated unrecorded just before this, so the time since its last operation may
  // hold a wait.
  bool follows_gap = false;

  bool operator==(const Operation&) const = default;
};

constexpr bool IsPointToPoint(Function function) {
  return function == Function::kSend || function == Function::kRecv;
}

// True if no rank can finish before all have arrived.
constexpr bool IsSynchronising(Function function) {
  return function == Function::kAllReduce || function == Function::kAllGather ||
         function == Function::kReduceScatter || function == Function::kAllToAll ||
         function == Function::kBarrier || function == Function::kUnknown;
}

// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
double BusBandwidthFactor(Function function, int ranks);

std::string_view Name(Function function);  // "AllReduce"
std::string_view Name(DataType type);      // "float32"
std::string_view Name(Algorithm algorithm);
std::string_view Name(Protocol protocol);
std::string_view Name(Timing timing);

}  // namespace laggard
