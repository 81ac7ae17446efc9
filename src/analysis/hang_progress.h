#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/time.h"
#include "model/block.h"

namespace laggard {

// No shorter standstill is a hang, however fast the job.
inline constexpr int64_t kShortestHangNs = kSecondNs;

// The long pauses between a rank's operations, from which it learns what is normal.
class PauseHistory {
 public:
  // `time_ns` is when an operation was issued or ended; all are on one clock.
  void Note(int64_t time_ns, bool is_set_up) {
    if (time_ns <= latest_ns_) return;
    if (latest_ns_ != 0 && time_ns - latest_ns_ >= kShortestPauseNs && !is_set_up)
      Remember(time_ns);
    latest_ns_ = time_ns;
  }

  int64_t latest_ns() const { return latest_ns_; }  // 0 before the first
  // The second longest of the recent pauses: what happened once is not yet normal.
  int64_t NormalNs() const;
  int64_t LongestNs() const;

  void Keep(auto& archive) { archive(latest_ns_, pauses_); }

 private:
  static constexpr int64_t kShortestPauseNs = 100 * kMillisecondNs;

  struct Pause {
    int64_t length_ns = 0;
    int64_t end_ns = 0;
  };

  void Remember(int64_t end_ns);
  bool IsRecent(const Pause& pause) const;
  int64_t NthLongestNs(size_t n) const;

  int64_t latest_ns_ = 0;
  std::vector<Pause> pauses_;  // longest first
};

// How far one rank has come on one communicator.
class CommunicatorProgress {
 public:
  CommunicatorProgress() = default;
  explicit CommunicatorProgress(Communicator communicator);

  const Communicator& communicator() const { return communicator_; }

  void NoteIssued(const Operation& operation);
  void NoteFinished(const Operation& operation);

  // The number that the next operation of this kind would get. `peer` counts for Send and Recv.
  uint64_t Issued(Function function, int32_t peer) const;
  // The same, as of the last collective of the series that finished and needed every rank.
  uint64_t Synchronised(Function function) const { return synchronised_[SeriesOf(function)]; }
  // True once an operation other than the first of its series has finished.
  bool was_used() const { return was_used_; }
  // True if some number was passed over in one of its series.
  bool has_holes() const { return has_holes_; }
  // True if the operation, or one queued behind it, is known to have finished.
  bool Overtaken(const Operation& operation) const;

  // Where collectives are numbered in one series: the functions of the latest, from number
  // `first_function_sequence` on. Function::kUnknown stands for those not seen.
  const std::vector<Function>& functions() const { return functions_; }
  uint64_t first_function_sequence() const { return first_function_sequence_; }

  struct End {
    int64_t host_ns = 0;
    int64_t idle_ns = 0;  // how long the rank had stood still by then
  };
  const std::optional<End>& end() const { return end_; }
  void set_end(End end) { end_ = end; }

  void Keep(auto& archive) {
    archive(communicator_, issued_, synchronised_, peers_, timed_below_order_, was_used_,
            has_holes_, functions_, first_function_sequence_, end_);
  }

 private:
  struct PeerCount {
    int64_t key = 0;  // the peer and the direction
    uint64_t issued = 0;
  };

  size_t SeriesOf(Function function) const {
    const auto series = static_cast<size_t>(function);
    return communicator_.sequence_spans_functions || series >= kFunctionCount ? 0 : series;
  }
  void CountUpTo(uint64_t sequence, uint64_t& issued);
  void KeepFunction(const Operation& operation);

  Communicator communicator_;
  std::array<uint64_t, kFunctionCount> issued_{};
  std::array<uint64_t, kFunctionCount> synchronised_{};
  std::vector<PeerCount> peers_;  // sorted
  uint64_t timed_below_order_ = 0;
  bool was_used_ = false;
  bool has_holes_ = false;
  std::vector<Function> functions_;
  uint64_t first_function_sequence_ = 0;
  std::optional<End> end_;
};

// How far one GPU of a process has come.
struct DeviceProgress {
  uint64_t operations = 0;
  PauseHistory issues;  // on the host's clock
  PauseHistory ends;    // on the device's
  int64_t host_minus_device_ns = 0;
  int64_t last_issue_ns = 0;  // unfinished and unrecorded operations included
  // The latest operations, if none of them has trusted stamps: they may not have finished.
  std::vector<Operation> untimed_tail;
  // An abort makes kernels end as if they had finished. The one that hung is then a long one.
  std::optional<Operation> last_long_operation;

  // When it last issued or finished anything, on the host's clock; 0 if never.
  int64_t ProgressNs() const;
};

// What a process has used lately while it issued nothing.
struct IdleUsage {
  std::optional<double> cores;
  std::optional<double> io_bytes_per_s;
};

// What the search for hangs keeps of one process's history. Its size is bounded.
class ProcessProgress {
 public:
  ProcessProgress() = default;
  explicit ProcessProgress(Process process) : process_(std::move(process)) {}

  void Add(const Block& block);

  const Process& process() const { return process_; }
  // By Communicator::index; one that the input lost is empty.
  const std::vector<std::optional<CommunicatorProgress>>& communicators() const {
    return communicators_;
  }
  const std::vector<DeviceProgress>& devices() const { return devices_; }
  // The latest. Its `unfinished` also holds what was left on communicators that have ended.
  const std::optional<SignOfLife>& life() const { return life_; }
  // A dump: it shows one moment, and does not say how long that state had lasted.
  bool is_dump() const { return life_ && life_->host_ns == 0; }
  IdleUsage Usage() const;
  // True if it may have issued operations after the last that the input gives.
  bool MayLackLatest() const;

  void Keep(auto& archive) {
    archive(process_, communicators_, devices_, life_, lost_since_last_record_, usage_from_,
            next_usage_from_);
  }

 private:
  struct UsageSample {
    int64_t host_ns = 0;
    std::optional<int64_t> cpu_time_ns;
    std::optional<uint64_t> io_bytes;
  };

  CommunicatorProgress* Find(uint32_t communicator);
  void AddCommunicator(const Communicator& communicator);
  void AddEnd(const CommunicatorEnd& end, const Block& block);
  void AddOperations(const std::vector<Operation>& operations);
  void KeepUntimedTails(const std::vector<Operation>& operations);
  void AddLife(const SignOfLife& life);
  void SampleUsage(const SignOfLife& life);

  Process process_;
  std::vector<std::optional<CommunicatorProgress>> communicators_;
  std::vector<DeviceProgress> devices_;
  std::optional<SignOfLife> life_;
  bool lost_since_last_record_ = false;
  std::optional<UsageSample> usage_from_;
  std::optional<UsageSample> next_usage_from_;
};

// The calls that NCCL accepted and never showed as operations.
uint64_t UnseenCallCount(const SignOfLife& life);

}  // namespace laggard
