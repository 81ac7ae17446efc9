#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "model/operation.h"
#include "model/process.h"
#include "sim/costs.h"
#include "sim/job_spec.h"
#include "sim/step_program.h"
#include "sim/topology.h"

namespace laggard::sim {

// The time of what a hang keeps from happening.
inline constexpr double kNever = std::numeric_limits<double>::infinity();

// An issued operation. Its times are here, in true nanoseconds since the job began, and
// `operation` has none.
struct TimedOperation {
  Operation operation;
  double enqueue_ns = 0;
  double start_ns = 0;
  double end_ns = 0;
};

uint64_t CommunicatorId(const JobSpec& spec, Axis axis, const Members& members);

// Plays a job's CPUs and streams, a step at a time. Memory does not grow with the steps.
class JobRun {
 public:
  // Without `keeps_operations` only the times of steps are known, which is faster.
  explicit JobRun(const JobSpec& spec, bool keeps_operations = true);

  // Plays the next step, or returns false if the job has ended or every rank hangs.
  bool Step();

  // Of the latest step.
  const StepCosts& costs() const { return *costs_; }
  const std::vector<TimedOperation>& operations(int rank) const { return ranks_[rank].operations; }
  double step_end_ns(int rank) const { return ranks_[rank].cpu_ns; }

  std::vector<Communicator> CommunicatorsOf(int rank) const;
  // The ranks of the collective at which the job hangs, once it does.
  const std::optional<Members>& hung_members() const { return hung_members_; }

 private:
  struct Rank {
    double cpu_ns = 0;  // each of these is when it is next free
    double compute_ns = 0;
    std::array<double, kAxisCount> stream_ns{};
    double start_ns = 0;  // of the kernel that waits for its peers
    std::vector<TimedOperation> operations;
  };

  // The ranks of a stage run the same program, so they are played together and count alike.
  struct Stage {
    Members members;
    std::array<std::vector<Instruction>, 2> programs;  // training, evaluation
    size_t next = 0;
    bool arrived = false;  // at instruction `next`, which waits for other stages
    uint64_t issued = 0;
    uint32_t batches = 0;
    std::array<std::array<uint64_t, kFunctionCount>, kAxisCount> collectives{};
    std::array<uint64_t, 2> sent{};  // to the stage before, and to the one after
    std::array<uint64_t, 2> received{};
  };

  const std::vector<Instruction>& ProgramOf(const Stage& stage) const;
  const Instruction& NextOf(const Stage& stage) const { return ProgramOf(stage)[stage.next]; }
  Noise NoiseOf(const Stage& stage) const;
  void PlaceHang();
  bool HangsAt(const Stage& stage) const;

  bool Advance(int stage_number);
  void Compute(const Stage& stage);
  void Arrive(Stage& stage);
  void Leave(Stage& stage, uint64_t operations);
  bool FinishCollective(Stage& stage);
  void FinishCollective(const Stage& stage, const Members& members);
  bool FinishExchange(int stage_number);
  void RecordExchange(Stage& stage);
  void FinishAllToAll(Stage& stage);
  void FinishAllToAll(const Stage& stage, const Members& members, int place);
  Operation Describe(const Stage& stage) const;
  void Record(int rank, const Operation& operation, double end_ns);

  const JobSpec spec_;
  const Topology topology_;
  const bool keeps_operations_;
  std::array<std::optional<uint32_t>, kAxisCount> communicator_index_;
  std::vector<Rank> ranks_;
  std::vector<Stage> stages_;
  int next_step_ = 0;
  std::optional<StepCosts> costs_;
  std::optional<size_t> hang_instruction_;  // in this step's program of the faulty rank
  std::optional<Members> hung_members_;
};

}  // namespace laggard::sim
