#include "import/torch_communicators.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

#include "base/hash.h"
#include "import/end_alignment.h"

namespace laggard {
namespace {

constexpr std::string_view kGuessedNote =
    "the traces do not name their process groups, so each stream was taken as one, and checked by "
    "whether its collectives end together";
constexpr std::string_view kSplitNote =
    "like streams of the traces hold several process groups, which were told apart by their times";
constexpr std::string_view kShiftedNote =
    "the traces begin at different operations, and were aligned by their times";
constexpr std::string_view kUnmatchedNote =
    "some operations of the traces do not end together on the ranks that seem to share them, so "
    "they count in the raw sums and in no verdict";

// The operations of one GPU, or of one process's gloo, that are taken to be on one communicator.
struct Series {
  RankTrace* trace = nullptr;
  std::optional<int32_t> gpu;
  uint32_t device = 0;
  std::vector<TracedOperation*> traced;
  std::vector<const Operation*> operations;
  int64_t shift = 0;  // from its places to those of the first series of its team

  void Add(TracedOperation& operation) {
    traced.push_back(&operation);
    operations.push_back(&operation.operation);
  }
  bool on_cpu() const { return traced.front()->stream < 0; }
  int32_t stated_size() const { return traced[traced.size() / 2]->group_size; }
};

// The series of one communicator.
using Team = std::vector<Series>;

bool OnOneHost(const Series& one, const Series& other) {
  const Process& a = one.trace->process;
  const Process& b = other.trace->process;
  if (!a.host.empty() && !b.host.empty()) return a.host == b.host;
  // Launchers give a host's GPUs to consecutive ranks.
  return a.global_rank && b.global_rank && one.gpu && other.gpu &&
         *a.global_rank - *one.gpu == *b.global_rank - *other.gpu;
}

std::optional<int64_t> Align(const Series& reference, const Series& other, bool presumed_related) {
  const bool is_message = IsPointToPoint(other.operations.front()->function);
  return AlignByEnds(reference.operations, other.operations,
                     {.overlap_is_enough = other.on_cpu() || is_message,
                      .same_host = OnOneHost(reference, other),
                      .presumed_related = presumed_related});
}

void Note(const Team& team, std::string_view note) {
  std::vector<std::string>& notes = team.front().trace->notes;
  if (std::ranges::count(notes, note) == 0) notes.emplace_back(note);
}

void NumberByPlace(Team& team) {
  const int64_t lowest = std::ranges::min_element(team, {}, &Series::shift)->shift;
  for (Series& series : team) {
    if (series.shift != 0) Note(team, kShiftedNote);
    uint64_t sequence = series.shift - lowest;
    for (TracedOperation* traced : series.traced) traced->operation.sequence = sequence++;
  }
}

// Uses PyTorch's own numbers, if every operation has one to itself.
bool NumberAsStated(Team& team) {
  for (Series& series : team) {
    std::optional<int64_t> previous;
    for (TracedOperation* traced : series.traced) {
      if (traced->group_sequence <= previous) return false;
      previous = traced->group_sequence;
      traced->operation.sequence = *previous;
    }
  }
  return true;
}

// Shifts the series of ranks that are known to share operations. Returns false if it cannot.
bool AlignKnownTeam(Team& team) {
  for (Series& series : std::span(team).subspan(1)) {
    const std::optional<int64_t> shift = Align(team.front(), series, /*presumed_related=*/true);
    // Ends may lie apart for good reasons, such as an uneven all-to-all.
    if (!shift && series.traced.size() != team.front().traced.size()) return false;
    series.shift = shift.value_or(0);
  }
  return true;
}

template <typename Visit>
void ForEachCollective(const Team& team, const Visit& visit) {
  std::map<uint64_t, std::vector<TracedOperation*>> by_sequence;
  for (const Series& series : team) {
    for (TracedOperation* traced : series.traced)
      by_sequence[traced->operation.sequence].push_back(traced);
  }
  for (const auto& [sequence, parts] : by_sequence) visit(parts);
}

// Makes the ranks agree on each collective. All of them finished, so none is a real mismatch.
void Reconcile(const Team& team) {
  ForEachCollective(team, [](const std::vector<TracedOperation*>& parts) {
    std::set<Function> functions;
    std::set<std::pair<uint64_t, DataType>> sizes;
    for (const TracedOperation* part : parts) {
      functions.insert(part->operation.function);
      if (part->operation.bytes != 0)
        sizes.emplace(part->operation.bytes, part->operation.data_type);
    }
    for (const Function vague : {Function::kUnknown, Function::kSendRecv}) {
      if (functions.size() > 1) functions.erase(vague);
    }
    for (TracedOperation* part : parts) {
      Operation& operation = part->operation;
      std::tie(operation.bytes, operation.data_type) =
          sizes.size() == 1 ? *sizes.begin() : std::pair(uint64_t{0}, DataType::kUnknown);
      if (functions.size() == 1) {
        operation.function = *functions.begin();
      } else {
        operation.sequence = kUnknownSequence;
      }
    }
  });
}

void KeepFromVerdicts(Team& team) {
  for (Series& series : team) series.shift = 0;
  NumberByPlace(team);
  ForEachCollective(team, [](const std::vector<TracedOperation*>& parts) {
    const bool names_agree = std::ranges::all_of(parts, [&](const TracedOperation* part) {
      return part->kernel_name_hash == parts.front()->kernel_name_hash;
    });
    for (TracedOperation* part : parts) {
      part->operation.function = Function::kSendRecv;
      part->operation.bytes = 0;
      part->operation.data_type = DataType::kUnknown;
      if (!names_agree) part->operation.sequence = kUnknownSequence;
    }
  });
}

class Assigner {
 public:
  Assigner(std::span<RankTrace> job, uint64_t job_hash)
      : next_id_(job_hash), world_size_(job.front().process.world_size.value_or(0)) {
    for (RankTrace& trace : job) Collect(trace);
  }

  void Assign() {
    for (auto& [key, team] : named_) {
      const auto& [name, first_rank, is_messages] = key;
      const ProcessGroup& group = team.front().trace->groups[name];
      if (is_messages) {
        NumberMessages(team, group);
      } else {
        NumberGroup(team);
      }
      const bool has_description = !group.description.empty() && group.description != "undefined";
      Publish(team, has_description ? group.description + ":" + name : name, group, !is_messages);
    }
    AssignGuessed();
  }

 private:
  using StreamKey = std::pair<std::optional<int32_t>, int64_t>;  // GPU and stream
  using GroupKey = std::tuple<std::string, int32_t, bool>;  // name, first rank, Sends and Recvs
  struct Guess {
    int64_t slot;
    Team team;
  };

  // A kernel that was launched before the trace began has no arguments.
  static void AdoptStreamsGroups(RankTrace& trace) {
    std::map<StreamKey, std::set<std::string>> groups;
    for (const TracedOperation& traced : trace.operations) {
      if (!traced.group.empty()) groups[{traced.gpu, traced.stream}].insert(traced.group);
    }
    for (TracedOperation& traced : trace.operations) {
      const std::set<std::string>& names = groups[{traced.gpu, traced.stream}];
      if (traced.group.empty() && names.size() == 1) traced.group = *names.begin();
    }
  }

  void Collect(RankTrace& trace) {
    AdoptStreamsGroups(trace);
    std::map<std::pair<std::optional<int32_t>, GroupKey>, Series> named;
    std::map<StreamKey, Series> unnamed;
    std::set<int32_t> gpus;
    for (TracedOperation& traced : trace.operations) {
      Operation& operation = traced.operation;
      if (traced.gpu) gpus.insert(*traced.gpu);
      if (traced.group.empty()) {
        if (IsPointToPoint(operation.function)) operation.function = Function::kSendRecv;
        operation.peer = -1;
        unnamed[{traced.gpu, traced.stream}].Add(traced);
        continue;
      }
      const std::vector<int32_t>& ranks = trace.groups[traced.group].ranks;
      const bool is_message =
          IsPointToPoint(operation.function) || operation.function == Function::kSendRecv;
      named[{traced.gpu, {traced.group, ranks.empty() ? -1 : ranks.front(), is_message}}].Add(
          traced);
    }
    has_several_gpus_per_process_ |= gpus.size() > 1;
    const auto place = [&](Series& series, std::optional<int32_t> gpu) {
      series.trace = &trace;
      series.gpu = gpu || gpus.empty() ? gpu : *gpus.begin();
      series.device = gpu ? std::distance(gpus.begin(), gpus.find(*gpu)) : 0;
      return std::move(series);
    };
    for (auto& [key, series] : named) named_[key.second].push_back(place(series, key.first));
    // Streams are numbered as they are made, which is in the same order on every rank.
    std::map<std::optional<int32_t>, int64_t> streams_seen;
    for (auto& [key, series] : unnamed) {
      const int64_t slot = key.second < 0 ? key.second : streams_seen[key.first]++;
      unnamed_[slot].push_back(place(series, key.first));
    }
  }

  static void NumberGroup(Team& team) {
    if (!NumberAsStated(team)) {
      if (!AlignKnownTeam(team)) {
        Note(team, kUnmatchedNote);
        return KeepFromVerdicts(team);
      }
      NumberByPlace(team);
    }
    Reconcile(team);
  }

  static void NumberMessages(const Team& team, const ProcessGroup& group) {
    std::map<std::pair<int32_t, int32_t>, Team> by_sender_and_receiver;
    for (const Series& series : team) {
      const std::optional<int32_t> rank = series.trace->process.global_rank;
      uint64_t unpaired = 0;
      for (TracedOperation* traced : series.traced) {
        Operation& operation = traced->operation;
        const auto peer = std::ranges::find(group.ranks, operation.peer);
        if (!IsPointToPoint(operation.function) || !rank || peer == group.ranks.end()) {
          operation.function = Function::kSendRecv;
          operation.sequence = unpaired++;
          operation.bytes = 0;
          operation.peer = -1;
          continue;
        }
        Team& ends =
            by_sender_and_receiver[operation.function == Function::kSend ? std::pair(*rank, *peer)
                                                                         : std::pair(*peer, *rank)];
        if (ends.empty() || ends.back().trace != series.trace) {
          ends.push_back({.trace = series.trace, .gpu = series.gpu});
        }
        ends.back().Add(*traced);
        operation.peer = peer - group.ranks.begin();
        operation.sequence = kUnknownSequence;
      }
    }
    for (auto& [ranks, ends] : by_sender_and_receiver) {
      if (AlignKnownTeam(ends)) NumberByPlace(ends);
    }
  }

  // Adds the series to the first guess whose operations end with its own, or makes it a new one.
  static void Join(std::vector<Guess>& guesses, int64_t slot, Series series) {
    for (const bool same_slot : {true, false}) {
      // Neighbouring ranks are the likeliest partners.
      for (auto& [guess_slot, team] : std::views::reverse(guesses)) {
        const int32_t size = team.front().stated_size();
        const auto is_same_gpu = [&](const Series& member) {
          return member.trace == series.trace && member.device == series.device;
        };
        if ((guess_slot == slot) != same_slot || (!same_slot && std::min(slot, guess_slot) < 0) ||
            size == std::ssize(team) || std::ranges::any_of(team, is_same_gpu) ||
            (size != 0 && series.stated_size() != 0 && size != series.stated_size())) {
          continue;
        }
        if (const std::optional<int64_t> shift = Align(team.front(), series, same_slot)) {
          series.shift = *shift;
          team.push_back(std::move(series));
          return;
        }
      }
    }
    guesses.push_back({slot, {std::move(series)}});
  }

  void AssignGuessed() {
    std::vector<Guess> guesses;
    for (auto& [slot, like_streams] : unnamed_) {
      const bool is_only_group = slot < 0 && like_streams.front().trace->groups.size() == 1;
      if (!is_only_group) Note(like_streams, kGuessedNote);
      for (Series& series : like_streams) Join(guesses, slot, std::move(series));
    }
    std::map<int64_t, int> teams_in_slot;
    for (const Guess& guess : guesses) teams_in_slot[guess.slot] += guess.team.size() > 1;
    std::map<int64_t, Team> strays;
    for (auto& [slot, team] : guesses) {
      int32_t size = team.front().stated_size();
      if (team.size() == 1 && size != 1 && unnamed_[slot].size() > 1) {
        strays[slot].push_back(std::move(team.front()));
        continue;
      }
      if (teams_in_slot[slot] > 1) Note(team, kSplitNote);
      if (size == 0) size = teams_in_slot[slot] > 1 ? team.size() : world_size_;
      NumberByPlace(team);
      Reconcile(team);
      Publish(team, "", {.size = size}, /*one_series=*/true);
    }
    for (auto& [slot, team] : strays) {
      Note(team, kUnmatchedNote);
      KeepFromVerdicts(team);
      Publish(team, "", {.size = world_size_}, /*one_series=*/true);
    }
  }

  void Publish(const Team& team, const std::string& name, const ProcessGroup& group,
               bool one_series) {
    next_id_ = HashCombine(next_id_, 1);
    const int32_t size = std::max<int64_t>({group.size, std::ssize(group.ranks), std::ssize(team)});
    const auto stated_rank = [&](const Series& series) -> std::optional<int32_t> {
      const std::optional<int32_t> rank = series.trace->process.global_rank;
      if (!rank || has_several_gpus_per_process_) return std::nullopt;
      const auto member = std::ranges::find(group.ranks, *rank);
      if (member != group.ranks.end()) return member - group.ranks.begin();
      return group.ranks.empty() && size == world_size_ ? rank : std::nullopt;
    };
    const bool all_stated = std::ranges::all_of(
        team, [&](const Series& series) { return stated_rank(series).has_value(); });
    int32_t place = 0;
    for (const Series& series : team) {
      std::vector<Communicator>& communicators = series.trace->communicators;
      const uint32_t index = communicators.size();
      for (TracedOperation* traced : series.traced) traced->operation.communicator = index;
      communicators.push_back({.index = index,
                               .id = next_id_,
                               .name = name,
                               .size = size,
                               .rank = all_stated ? *stated_rank(series) : place++,
                               .device = series.device,
                               .gpu = {.index = series.gpu},
                               .sequence_spans_functions = one_series});
    }
  }

  uint64_t next_id_;
  int32_t world_size_;  // 0 when unknown
  bool has_several_gpus_per_process_ = false;
  std::map<GroupKey, Team> named_;
  std::map<int64_t, Team> unnamed_;  // by the stream's place among its GPU's streams
};

}  // namespace

void AssignCommunicators(std::span<RankTrace> job, uint64_t job_hash) {
  Assigner(job, job_hash).Assign();
}

}  // namespace laggard
