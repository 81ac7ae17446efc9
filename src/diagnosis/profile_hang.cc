#include "diagnosis/profile_hang.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "diagnosis/capitalised.h"
#include "diagnosis/profile_wording.h"
#include "model/profile_names.h"
#include "model/rank_names.h"

namespace laggard {
namespace {

constexpr size_t kMostGroupsShown = 3;
constexpr size_t kMostFramesShown = 6;
constexpr double kStandsStill = 0.8;  // of the samples, in one stack

// Where a rank's main thread is.
struct Position {
  std::vector<Frame> frames;  // Python's, or the native ones of a program that has none
  size_t telling = 0;         // the deepest of the user's, or else the best there is
  Activity activity = Activity::kNone;
  bool waits_for_ranks = false;
  std::optional<Frame> in_nccl;  // the first frame there
  bool on_cpu = false;

  const Frame& function() const { return frames[telling]; }
};

struct Group {
  Position position;  // of the first rank
  std::vector<size_t> ranks;
};

std::optional<Position> PositionIn(const Profile& profile) {
  const StackTime* heaviest = nullptr;
  double all_ns = 0;
  for (const StackTime& stack : profile.stacks) {
    if (!stack.main_thread) continue;
    all_ns += stack.ns;
    if (heaviest == nullptr || stack.ns > heaviest->ns) heaviest = &stack;
  }
  if (heaviest == nullptr ||
      (profile.kind != ProfileKind::kHang && heaviest->ns < kStandsStill * all_ns)) {
    return std::nullopt;
  }
  Position position{.on_cpu = !heaviest->off_cpu};
  std::vector<Frame> native;
  for (const uint32_t i : heaviest->frames) {
    if (i >= profile.frames.size() || profile.frames[i].kind == FrameKind::kThread) continue;
    const Frame& frame = profile.frames[i];
    const FrameTraits traits = TraitsOf(frame);
    position.activity = Within(position.activity, traits.activity);
    position.waits_for_ranks |= traits.waits_for_ranks;
    if (traits.in_nccl && !position.in_nccl) position.in_nccl = frame;
    (frame.kind == FrameKind::kPython ? position.frames : native).push_back(frame);
  }
  if (position.frames.empty()) position.frames = std::move(native);
  if (position.frames.empty()) return std::nullopt;
  for (size_t i = 1; i < position.frames.size(); ++i) {
    if (TraitsOf(position.frames[i]).authorship >= TraitsOf(position.function()).authorship)
      position.telling = i;
  }
  return position;
}

// From the stacks that were taken for the hang, or else from the last samples within it.
std::optional<Position> PositionOf(const ProfileIndex& index, size_t rank, const Finding& finding) {
  const int64_t ahead_ns = index.job().ranks[rank].clock_ahead_ns;
  const Period period = PeriodOf(finding).Shifted(ahead_ns);
  const int64_t end_ns = finding.end_ns ? *finding.end_ns + ahead_ns : period.to_ns;
  std::optional<Position> dumped;
  std::optional<Position> sampled;
  for (ProfileSource* source : index.sources(rank)) {
    if (source->costly()) continue;
    source->Rewind();
    for (Profile profile; source->Next(profile);) {
      const bool is_dump = profile.kind == ProfileKind::kHang;
      const bool wanted =
          is_dump ? period.ShareOf(profile) > 0 && (!dumped || profile.start_ns <= end_ns)
                  : profile.kind == ProfileKind::kCpu && finding.start_ns &&
                        profile.start_ns >= period.from_ns && profile.end_ns <= end_ns;
      if (!wanted) continue;
      if (auto position = PositionIn(profile)) (is_dump ? dumped : sampled) = std::move(position);
    }
    source->Rewind();
  }
  return dumped ? dumped : sampled;
}

// Ranks that are in the same call of the user's code, the most first. A library's own frames differ
// from moment to moment while it polls.
std::vector<Group> GroupByPosition(const ProfileIndex& index, const std::vector<size_t>& ranks,
                                   const Finding& finding) {
  std::map<std::vector<std::string>, Group> by_stack;
  for (const size_t rank : ranks) {
    std::optional<Position> position = PositionOf(index, rank, finding);
    if (!position) continue;
    std::vector<std::string> key;
    for (size_t i = 0; i <= position->telling; ++i) {
      const Frame& frame = position->frames[i];
      key.push_back(i < position->telling ? DescribeFrame(frame) : frame.name);
    }
    by_stack.try_emplace(std::move(key), std::move(*position)).first->second.ranks.push_back(rank);
  }
  std::vector<Group> groups;
  groups.reserve(by_stack.size());
  for (auto& [key, group] : by_stack) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater(), [](const Group& g) { return g.ranks.size(); });
  return groups;
}

class StackWriter {
 public:
  StackWriter(const ProfileIndex& index, Finding& finding) : index_(index), finding_(finding) {}

  // "Rank 2 is stuck in load (train.py:41), in get (queue.py:171): the data loader."
  void SayWhere(const Group& group, std::string_view how) {
    const Position& position = group.position;
    std::string line =
        fmt::format("{} {} {}in {}", Who(group), group.ranks.size() == 1 ? "is" : "are", how,
                    DescribeFrame(position.function()));
    if (position.in_nccl) {
      line += fmt::format(", {} inside NCCL, in {}", position.on_cpu ? "spinning" : "blocked",
                          DescribeFrame(*position.in_nccl));
    } else if (position.telling + 1 < position.frames.size()) {
      line += ", in " + DescribeFrame(position.frames.back());
    }
    if (position.activity != Activity::kNone)
      line += fmt::format(": {}", InWords(position.activity));
    finding_.evidence.push_back(Capitalised(line + "."));
  }

  void SayWhereOthersAre(const std::vector<Group>& groups) {
    size_t unshown = 0;
    for (size_t i = 0; i < groups.size(); ++i) {
      if (i < kMostGroupsShown) {
        SayWhere(groups[i], "");
      } else {
        unshown += groups[i].ranks.size();
      }
    }
    if (unshown > 0)
      finding_.evidence.push_back(
          fmt::format("The stacks of {} differ.", Plural(unshown, "more rank")));
  }

  // Both stacks, from the last function that they share.
  void Contrast(const Group& odd, const Group& usual) {
    const std::vector<Frame>& own = odd.position.frames;
    const std::vector<Frame>& other = usual.position.frames;
    size_t shared = 0;
    while (shared < std::min(own.size(), other.size()) && own[shared].name == other[shared].name &&
           own[shared].file == other[shared].file) {
      ++shared;
    }
    if (own == other) return;
    const size_t from = shared > 0 ? shared - 1 : 0;
    finding_.evidence.push_back(fmt::format("Where the stacks part, {} has {}; the others have {}.",
                                            DescribeRanks({index_.identity(odd.ranks.front())}),
                                            Chain(own, from), Chain(other, from)));
  }

  void Blame(const Group& group) {
    const Position& position = group.position;
    const bool stuck = !position.waits_for_ranks && finding_.pattern != Pattern::kMismatch;
    SayWhere(group, !stuck ? "" : finding_.pattern == Pattern::kBusy ? "busy " : "stuck ");
    if (!stuck) return;
    finding_.functions.push_back({.function = position.function().name,
                                  .file = position.function().file,
                                  .activity = std::string(Name(position.activity)),
                                  .excess_share = 1});
    // With a fault on the GPU or a dead process, the stack only shows where that struck.
    if (finding_.functions.size() > 1 || finding_.late_side != LateSide::kCpu) return;
    std::erase_if(finding_.advice, [](const std::string& line) {
      return line.find("py-spy dump") != std::string::npos || line.starts_with("Usual causes");
    });
    finding_.advice.insert(
        finding_.advice.begin(),
        fmt::format("Find what keeps {} in {}.", Who(group), DescribeFrame(position.function())));
  }

 private:
  std::string Who(const Group& group) const {
    std::vector<RankIdentity> identities;
    identities.reserve(group.ranks.size());
    for (const size_t rank : group.ranks) identities.push_back(index_.identity(rank));
    return DescribeRanks(identities);
  }

  static std::string Chain(const std::vector<Frame>& frames, size_t from) {
    std::vector<std::string> names;
    for (size_t i = from; i < frames.size(); ++i) names.push_back(DescribeFrame(frames[i]));
    if (names.size() > kMostFramesShown) {
      names.erase(names.begin() + kMostFramesShown / 2, names.end() - kMostFramesShown / 2);
      names.insert(names.begin() + kMostFramesShown / 2, "...");
    }
    return fmt::format("{}", fmt::join(names, " > "));
  }

  const ProfileIndex& index_;
  Finding& finding_;
};

// A group that is fewer than half of the ranks of its role, since stages differ by design. One
// that does not wait for others comes first, and then the smallest.
std::optional<size_t> OddOneOut(const JobReport& job, const std::vector<Group>& groups) {
  std::map<std::optional<int32_t>, size_t> role_sizes;
  for (const Group& group : groups) {
    for (const size_t rank : group.ranks) ++role_sizes[job.ranks[rank].role];
  }
  std::optional<size_t> odd;
  const auto order = [&](size_t i) {
    return std::pair(groups[i].position.waits_for_ranks, groups[i].ranks.size());
  };
  for (size_t i = 1; i < groups.size(); ++i) {
    const bool few = 2 * groups[i].ranks.size() < role_sizes[job.ranks[groups[i].ranks[0]].role];
    if (few && groups[i].ranks.size() < groups[0].ranks.size() && (!odd || order(i) < order(*odd)))
      odd = i;
  }
  return odd;
}

struct Sides {
  std::vector<Group> odd;  // the origins, or with none the odd one out
  std::vector<Group> others;
};

Sides SidesOf(const ProfileIndex& index, const Finding& finding) {
  const std::vector<size_t> origins = index.Find(finding.ranks);
  std::vector<size_t> rest;
  for (size_t rank = 0; rank < index.job().ranks.size(); ++rank) {
    if (!std::ranges::binary_search(origins, rank)) rest.push_back(rank);
  }
  Sides sides{GroupByPosition(index, origins, finding), GroupByPosition(index, rest, finding)};
  if (const auto i = finding.ranks.empty() ? OddOneOut(index.job(), sides.others) : std::nullopt) {
    sides.odd.push_back(std::move(sides.others[*i]));
    sides.others.erase(sides.others.begin() + *i);
  }
  return sides;
}

}  // namespace

std::vector<HangStack> HangStacks(const ProfileIndex& index, const Finding& finding) {
  const auto [odd, others] = SidesOf(index, finding);
  std::vector<HangStack> stacks;
  stacks.reserve(odd.size() + others.size());
  for (const Group& group : odd) stacks.push_back({group.ranks, group.position.frames, true});
  for (const Group& group : others) stacks.push_back({group.ranks, group.position.frames});
  return stacks;
}

std::optional<size_t> ExplainHang(ProfileIndex& index, Finding& finding) {
  const auto [odd, others] = SidesOf(index, finding);
  StackWriter writer(index, finding);
  for (size_t i = 0; i < std::min(odd.size(), kMostGroupsShown); ++i) {
    if (finding.ranks.empty()) {
      writer.SayWhere(odd[i], "the odd one out, ");
    } else {
      writer.Blame(odd[i]);
    }
  }
  writer.SayWhereOthersAre(others);
  if (!odd.empty() && !others.empty()) writer.Contrast(odd.front(), others.front());
  if (odd.empty() && others.empty()) return std::nullopt;
  return (odd.empty() ? others : odd).front().ranks.front();
}

}  // namespace laggard
