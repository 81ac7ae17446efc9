#include "sim/job_run.h"

#include <algorithm>
#include <stdexcept>

#include "base/time.h"

namespace laggard::sim {
namespace {

using Kind = Instruction::Kind;

constexpr double kCallNs = 30 * kMicrosecondNs;     // the CPU's time in one NCCL call
constexpr double kLaunchNs = 8 * kMicrosecondNs;    // from a launch to an idle GPU's start
constexpr double kHandOverNs = 3 * kMicrosecondNs;  // from one kernel's end to the next's start
constexpr double kEndSpreadNs = 4 * kMicrosecondNs;

constexpr size_t Index(Axis axis) { return static_cast<size_t>(axis); }

bool Communicates(const Instruction& instruction) {
  return instruction.kind == Kind::kCollective || instruction.kind == Kind::kExchange ||
         instruction.kind == Kind::kAllToAll;
}

Members Pair(int a, int b) {
  return a == b ? Members{a} : Members{std::min(a, b), 2, std::abs(a - b)};
}

JobSpec Validated(const JobSpec& spec) {
  Validate(spec);
  return spec;
}

}  // namespace

uint64_t CommunicatorId(const JobSpec& spec, Axis axis, const Members& members) {
  return Noise(spec.seed).For("communicator").For(Index(axis)).For(members.first).bits();
}

JobRun::JobRun(const JobSpec& spec, bool keeps_operations)
    : spec_(Validated(spec)),
      topology_(spec),
      keeps_operations_(keeps_operations),
      ranks_(spec.ranks),
      stages_(topology_.stages) {
  for (int number = 0; number < topology_.stages; ++number) {
    stages_[number].members = topology_.Stage(number);
    stages_[number].programs[0] = StepProgram(spec, number, false);
    if (spec.evaluate_every > 0) stages_[number].programs[1] = StepProgram(spec, number, true);
  }
  for (const auto& program : stages_[0].programs) {
    for (const Instruction& instruction : program) {
      if (Communicates(instruction)) communicator_index_[Index(instruction.axis)] = 0;
    }
  }
  uint32_t count = 0;
  for (std::optional<uint32_t>& index : communicator_index_) {
    if (index) index = count++;
  }
}

std::vector<Communicator> JobRun::CommunicatorsOf(int rank) const {
  std::vector<Communicator> communicators;
  for (size_t axis = 0; axis < kAxisCount; ++axis) {
    if (!communicator_index_[axis]) continue;
    const Members members = topology_.Along(static_cast<Axis>(axis), rank);
    communicators.push_back({.index = *communicator_index_[axis],
                             .id = CommunicatorId(spec_, static_cast<Axis>(axis), members),
                             .size = members.count,
                             .rank = members.PlaceOf(rank),
                             .node_count = members.HostCount(),
                             .gpu = {.index = rank % kGpusPerHost}});
  }
  return communicators;
}

bool JobRun::Step() {
  const auto hangs = [](const Rank& rank) { return rank.cpu_ns == kNever; };
  if (next_step_ == spec_.steps || std::ranges::all_of(ranks_, hangs)) return false;
  costs_.emplace(spec_, next_step_++);
  PlaceHang();
  for (int rank = 0; rank < spec_.ranks; ++rank) {
    ranks_[rank].operations.clear();
    ranks_[rank].cpu_ns += costs_->LoadingNs(rank);
  }
  for (Stage& stage : stages_) stage.next = 0;
  for (bool moved = true; moved;) {
    moved = false;
    for (int number = 0; number < topology_.stages; ++number) {
      while (Advance(number)) moved = true;
    }
  }
  if (std::ranges::any_of(stages_, &Stage::arrived)) {
    throw std::logic_error("the stages of a modelled job wait for each other");
  }
  return true;
}

const std::vector<Instruction>& JobRun::ProgramOf(const Stage& stage) const {
  return stage.programs[costs_->evaluates()];
}

Noise JobRun::NoiseOf(const Stage& stage) const {
  return costs_->noise().For("instruction").For(stage.next);
}

void JobRun::PlaceHang() {
  hang_instruction_.reset();
  if (!IsHang(spec_.fault.kind) || !costs_->fault_lasts() || hung_members_) return;
  // Of two ranks that disagree, neither is the odd one.
  const int fewest_ranks = spec_.fault.kind == FaultKind::kHangMismatch ? 3 : 2;
  const auto& program = ProgramOf(stages_[topology_.StageOf(spec_.fault.rank)]);
  std::vector<size_t> places;
  for (size_t place = 0; place < program.size(); ++place) {
    if (program[place].kind == Kind::kCollective && IsSynchronising(program[place].function) &&
        topology_.Along(program[place].axis, 0).count >= fewest_ranks) {
      places.push_back(place);
    }
  }
  if (places.empty()) throw std::invalid_argument("the modelled job has no collective to hang in");
  hang_instruction_ = places[costs_->noise().For("hang").Below(static_cast<int>(places.size()))];
  hung_members_ = topology_.Along(program[*hang_instruction_].axis, spec_.fault.rank);
}

bool JobRun::HangsAt(const Stage& stage) const {
  return hang_instruction_ == stage.next && stage.members.Contains(spec_.fault.rank);
}

// Plays the stage's next instruction, or returns false if there is none or it must wait.
bool JobRun::Advance(int stage_number) {
  Stage& stage = stages_[stage_number];
  if (stage.next == ProgramOf(stage).size()) return false;
  const Instruction& instruction = NextOf(stage);
  if (Communicates(instruction) && !stage.arrived) {
    Arrive(stage);
    return true;
  }
  switch (instruction.kind) {
    case Kind::kCollective:
      return FinishCollective(stage);
    case Kind::kExchange:
      return FinishExchange(stage_number);
    case Kind::kAllToAll:
      FinishAllToAll(stage);
      return true;
    case Kind::kCompute:
      Compute(stage);
      break;
    case Kind::kStreamWait:
    case Kind::kHostSync:
      for (int place = 0; place < stage.members.count; ++place) {
        Rank& rank = ranks_[stage.members[place]];
        if (instruction.kind == Kind::kHostSync) {
          rank.cpu_ns = std::max(rank.cpu_ns, rank.compute_ns + kLaunchNs);
        } else {
          rank.compute_ns = std::max(rank.compute_ns, rank.stream_ns[Index(instruction.axis)]);
        }
      }
  }
  ++stage.next;
  return true;
}

void JobRun::Compute(const Stage& stage) {
  const Instruction& instruction = NextOf(stage);
  const Noise noise = NoiseOf(stage);
  for (int place = 0; place < stage.members.count; ++place) {
    Rank& rank = ranks_[stage.members[place]];
    const double start_ns = std::max(rank.compute_ns + kHandOverNs, rank.cpu_ns + kLaunchNs);
    rank.cpu_ns += instruction.work_ns * spec_.launch_share;
    rank.compute_ns =
        std::max(start_ns + costs_->ComputeNs(instruction, stage.members[place], noise),
                 rank.cpu_ns + kLaunchNs);
  }
}

void JobRun::Arrive(Stage& stage) {
  const Instruction& instruction = NextOf(stage);
  if (HangsAt(stage) && spec_.fault.kind <= FaultKind::kHangBusy) {
    ranks_[spec_.fault.rank].cpu_ns = kNever;
  }
  const Noise noise = NoiseOf(stage);
  for (int place = 0; place < stage.members.count; ++place) {
    Rank& rank = ranks_[stage.members[place]];
    rank.cpu_ns += kCallNs * noise.For(stage.members[place]).Between(0.7, 1.3);
    const double ready_ns =
        std::max({rank.compute_ns, rank.stream_ns[Index(instruction.axis)],
                  rank.stream_ns[Index(instruction.after.value_or(instruction.axis))]});
    rank.start_ns = std::max(ready_ns + kHandOverNs, rank.cpu_ns + kLaunchNs);
  }
  stage.arrived = true;
}

void JobRun::Leave(Stage& stage, uint64_t operations) {
  const Instruction& instruction = NextOf(stage);
  ++stage.collectives[Index(instruction.axis)][static_cast<size_t>(instruction.function)];
  stage.issued += operations;
  ++stage.batches;
  stage.arrived = false;
  ++stage.next;
}

Operation JobRun::Describe(const Stage& stage) const {
  const Instruction& instruction = NextOf(stage);
  const size_t axis = Index(instruction.axis);
  Operation operation{
      .issue_order = stage.issued,
      .sequence = stage.collectives[axis][static_cast<size_t>(instruction.function)],
      .bytes = instruction.bytes,
      .communicator = *communicator_index_[axis],
      .batch = stage.batches + 1,
      .peer = instruction.function == Function::kBroadcast ? 0 : -1,
      .function = instruction.function,
      .data_type = instruction.data_type};
  if (instruction.kind == Kind::kCollective) {
    operation.algorithm = Algorithm::kRing;
    operation.protocol = instruction.bytes < (1 << 20) ? Protocol::kLl : Protocol::kSimple;
  }
  return operation;
}

void JobRun::Record(int rank_number, const Operation& operation, double end_ns) {
  Rank& rank = ranks_[rank_number];
  if (keeps_operations_ && rank.cpu_ns != kNever) {
    rank.operations.push_back({operation, rank.cpu_ns, rank.start_ns, end_ns});
  }
}

bool JobRun::FinishCollective(Stage& stage) {
  const Axis axis = NextOf(stage).axis;
  if (axis == Axis::kWorld) {
    const auto is_here = [&](const Stage& s) { return s.arrived && NextOf(s).axis == axis; };
    if (!std::ranges::all_of(stages_, is_here)) return false;
    FinishCollective(stages_[0], topology_.Along(axis, 0));
    for (Stage& each : stages_) Leave(each, 1);
    return true;
  }
  const int size = topology_.Along(axis, 0).count;
  const int spacing = axis == Axis::kGroup ? size : 1;
  for (int copy = 0; copy < stage.members.count / size; ++copy) {
    FinishCollective(stage, topology_.Along(axis, stage.members[copy * spacing]));
  }
  Leave(stage, 1);
  return true;
}

void JobRun::FinishCollective(const Stage& stage, const Members& members) {
  const Instruction& instruction = NextOf(stage);
  const Noise noise = NoiseOf(stage).For("transfer").For(members.first);
  const bool hangs =
      members.Contains(spec_.fault.rank) && HangsAt(stages_[topology_.StageOf(spec_.fault.rank)]);
  const double bus_bytes =
      instruction.bytes * BusBandwidthFactor(instruction.function, members.count);
  const double transfer_ns = hangs ? kNever : costs_->TransferNs(members, bus_bytes, noise);
  // A small Broadcast waits for its root alone.
  const int awaited = instruction.function == Function::kBroadcast ? 1 : members.count;
  double ready_ns = 0;
  for (int place = 0; place < awaited; ++place) {
    ready_ns = std::max(ready_ns, ranks_[members[place]].start_ns);
  }
  for (int place = 0; place < members.count; ++place) {
    const int number = members[place];
    Rank& rank = ranks_[number];
    const double end_ns = std::max(ready_ns, rank.start_ns) + transfer_ns +
                          noise.For(number + 2).Between(0, kEndSpreadNs);
    rank.stream_ns[Index(instruction.axis)] = end_ns;
    if (!keeps_operations_) continue;
    Operation operation = Describe(stages_[topology_.StageOf(number)]);
    if (hangs && number == spec_.fault.rank && spec_.fault.kind == FaultKind::kHangMismatch) {
      operation.bytes *= 2;
    }
    Record(number, operation, end_ns);
  }
}

bool JobRun::FinishExchange(int stage_number) {
  Stage& stage = stages_[stage_number];
  const Instruction& instruction = NextOf(stage);
  if (instruction.toward < 0) return false;  // the earlier stage plays it for both
  Stage& other = stages_[stage_number + 1];
  if (!other.arrived || NextOf(other).kind != Kind::kExchange || NextOf(other).toward > 0) {
    return false;
  }
  const Noise noise = NoiseOf(stage).For("transfer");
  for (int place = 0; place < stage.members.count; ++place) {
    const Members pair = Pair(stage.members[place], other.members[place]);
    const double end_ns = std::max(ranks_[pair[0]].start_ns, ranks_[pair[1]].start_ns) +
                          costs_->TransferNs(pair, instruction.bytes, noise.For(pair.first));
    for (const int rank : {pair[0], pair[1]}) {
      ranks_[rank].stream_ns[Index(Axis::kPipeline)] =
          end_ns + noise.For(spec_.ranks + rank).Between(0, kEndSpreadNs);
    }
  }
  RecordExchange(stage);
  RecordExchange(other);
  return true;
}

void JobRun::RecordExchange(Stage& stage) {
  const Instruction& instruction = NextOf(stage);
  Operation operation = Describe(stage);
  operation.peer = topology_.StageOf(stage.members.first) + instruction.toward;
  const auto record = [&](Function function, std::array<uint64_t, 2>& counts) {
    operation.function = function;
    operation.sequence = counts[instruction.toward > 0]++;
    for (int place = 0; place < stage.members.count; ++place) {
      const int rank = stage.members[place];
      Record(rank, operation, ranks_[rank].stream_ns[Index(Axis::kPipeline)]);
    }
    ++operation.issue_order;
  };
  if (instruction.sends) record(Function::kSend, stage.sent);
  if (instruction.receives) record(Function::kRecv, stage.received);
  Leave(stage, operation.issue_order - stage.issued);
}

void JobRun::FinishAllToAll(Stage& stage) {
  for (int place = 0; place < stage.members.count; ++place) {
    const Members members = topology_.Along(Axis::kGroup, stage.members[place]);
    FinishAllToAll(stage, members, members.PlaceOf(stage.members[place]));
  }
  Leave(stage, 2 * topology_.group_size);
}

// In round n a rank sends n places on and receives from n places back. The rounds run at once
// and share its bandwidth.
void JobRun::FinishAllToAll(const Stage& stage, const Members& members, int place) {
  const Instruction& instruction = NextOf(stage);
  const Noise noise = NoiseOf(stage).For("transfer");
  const int self = members[place];
  Rank& rank = ranks_[self];
  Operation operation = Describe(stage);
  const auto play = [&](Function function, int peer) {
    const int from = function == Function::kSend ? self : members[peer];
    const int to = function == Function::kSend ? members[peer] : self;
    operation.function = function;
    operation.peer = peer;
    operation.bytes = instruction.toward > 0 ? costs_->RoutedBytes(instruction, from, to)
                                             : costs_->RoutedBytes(instruction, to, from);
    const double bus_bytes = static_cast<double>(operation.bytes) * (members.count - 1);
    const double end_ns = std::max(ranks_[from].start_ns, ranks_[to].start_ns) +
                          costs_->TransferNs(Pair(from, to), bus_bytes, noise.For(from).For(to));
    Record(self, operation, end_ns);
    ++operation.issue_order;
    return end_ns;
  };
  const auto share_end = [&](size_t first, double end_ns) {
    for (size_t i = first; i < rank.operations.size(); ++i) rank.operations[i].end_ns = end_ns;
  };
  const size_t first_operation = rank.operations.size();
  double kernel_end_ns = 0;
  for (int round = 0; round < members.count; ++round) {
    const size_t first_of_round = rank.operations.size();
    const double sent_ns = play(Function::kSend, (place + round) % members.count);
    const double received_ns =
        play(Function::kRecv, (place + members.count - round) % members.count);
    share_end(first_of_round, std::max(sent_ns, received_ns));
    kernel_end_ns = std::max({kernel_end_ns, sent_ns, received_ns});
  }
  if (spec_.all_to_all_shares_stamps) share_end(first_operation, kernel_end_ns);
  rank.stream_ns[Index(Axis::kGroup)] = kernel_end_ns;
}

}  // namespace laggard::sim
