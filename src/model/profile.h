#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/process.h"

namespace laggard {

// The numbers of these enums are stored in recordings: add to them, never renumber.
enum class ProfileKind : uint8_t {
  kCpu,       // taken without stopping the process
  kCpuBurst,  // with native frames, for which the process is stopped at each sample
  kHang,      // each thread's stack at one moment
  kCuda,      // GPU time, under the stack that launched the work
};

enum class FrameKind : uint8_t {
  kThread,  // only at the root
  kPython,
  kNative,
  kOperator,  // PyTorch's, or a range that the user named
  kCudaCall,
  kKernel,
  kCopy,  // or a fill
  kInstruction,
  kStallReason,
};

struct Frame {
  FrameKind kind = FrameKind::kNative;
  std::string name;
  std::string file;  // source file or library
  int32_t line = 0;  // 0 when unknown

  bool operator==(const Frame&) const = default;
};

// The time that one stack took.
struct StackTime {
  std::vector<uint32_t> frames;  // Profile::frames, the root first
  int64_t ns = 0;
  uint64_t count = 0;  // samples or launches; 0 for CPU time that was traced, not sampled
  bool off_cpu = false;
  bool main_thread = false;

  bool operator==(const StackTime&) const = default;
};

// Where one process's time went in one short stretch. It stands alone.
struct Profile {
  ProfileKind kind = ProfileKind::kCpu;
  int64_t start_ns = 0;  // host clock, Unix time
  int64_t end_ns = 0;
  // Taking it may have slowed this process and not its peers, so verdicts leave the stretch out.
  bool disturbing = false;
  std::vector<Frame> frames;
  std::vector<StackTime> stacks;
  std::vector<std::string> notes;  // what it lacks and what would mend that, as sentences

  bool operator==(const Profile&) const = default;
};

// One process's profiles from one profiler, in order of time. It holds little between calls.
class ProfileSource {
 public:
  virtual ~ProfileSource() = default;

  // Host and pid, or else job id and global rank, are those of the process's operations.
  virtual const Process& process() const = 0;
  // Replaces `profile` with the next, or returns false. Damage gives a note and never throws.
  virtual bool Next(Profile& profile) = 0;
  virtual void Rewind() = 0;
  // True if reading means parsing a large file again, which its notes alone are not worth.
  virtual bool costly() const { return false; }
};

}  // namespace laggard
