#include "diagnosis/flame_selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "analysis/profile_kernels.h"
#include "base/text.h"
#include "base/time.h"
#include "diagnosis/profile_index.h"
#include "diagnosis/scope.h"
#include "model/rank_names.h"

namespace laggard {
namespace {

constexpr size_t kMostNodes = 1'000'000;
constexpr size_t kMostPeers = 32;

template <typename... Arguments>
[[noreturn]] void Fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

std::string_view HowToGet(const FlameRequest& request) {
  if (request.cuda) {
    return "run the job with LAGGARD_CUDA_PROFILE=kernels under `laggard run`, or give traces of "
           "torch.profiler with ProfilerActivity.CUDA";
  }
  if (request.native) {
    return "they are taken under `laggard run` or `laggard agent` when a finding opens, on the "
           "suspect and a peer";
  }
  return "run the job under `laggard run` or beside `laggard agent`, with py-spy on PATH, or give "
         "traces of torch.profiler with with_stack=True";
}

std::string_view WhatIsWanted(const FlameRequest& request) {
  return request.cuda ? "CUDA profile" : request.native ? "native stacks" : "CPU profile";
}

JobReport ChooseJob(std::vector<JobReport> jobs,
                    std::span<const std::unique_ptr<ProfileSource>> profiles,
                    const FlameRequest& request) {
  const auto ids = [&] {
    std::vector<std::string> all;
    all.reserve(jobs.size());
    for (const JobReport& job : jobs) all.push_back(job.id.value_or("one with no id"));
    return FormatList(all);
  };
  const std::string all_ids = ids();
  const bool exact = std::ranges::count(jobs, request.job, &JobReport::id) > 0;
  std::erase_if(jobs, [&](const JobReport& job) {
    return exact ? job.id != request.job : !JobInScope({.job = request.job}, job.id.value_or(""));
  });
  if (jobs.empty()) Fail("--job {}: no such job; the input holds {}", request.job, all_ids);
  for (JobReport& job : jobs) AddRanksWithoutOperations(profiles, job);
  std::erase_if(jobs, [&](const JobReport& job) { return ProfileIndex(job, profiles).empty(); });
  if (jobs.empty()) Fail("the input has no profiles; {}", HowToGet(request));
  if (jobs.size() > 1) Fail("several jobs have profiles; choose one with --job: {}", ids());
  return std::move(jobs.front());
}

const Finding* ChooseFinding(const JobReport& job, const FlameRequest& request) {
  if (!request.finding) return nullptr;
  const auto found = std::ranges::find(job.findings, *request.finding, &Finding::id);
  if (found != job.findings.end()) return &*found;
  Fail("--finding {}: the job has {}", *request.finding,
       job.findings.empty() ? "no findings" : Plural(job.findings.size(), "finding"));
}

std::string ProfiledRanks(const ProfileIndex& index) {
  std::vector<RankIdentity> ranks;
  for (size_t rank = 0; rank < index.job().ranks.size(); ++rank) {
    if (!index.sources(rank).empty()) ranks.push_back(index.identity(rank));
  }
  return DescribeRanks(ranks);
}

size_t ChooseRank(const ProfileIndex& index, const Finding* finding, const FlameRequest& request) {
  const std::vector<RankReport>& ranks = index.job().ranks;
  if (request.rank) {
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (index.identity(rank).rank == request.rank) return rank;
    }
    if (request.rank == 0 && ranks.size() == 1 && !index.identity(0).rank) return 0;
    Fail("--rank {}: the input has no such rank; it has profiles of {}", *request.rank,
         ProfiledRanks(index));
  }
  if (finding != nullptr) {
    const std::vector<size_t> subjects = index.Subjects(*finding);
    for (const size_t rank : subjects) {
      if (!index.sources(rank).empty()) return rank;
    }
    if (!subjects.empty()) return subjects.front();
  }
  if (ranks.size() == 1) return 0;
  Fail("choose a rank with --rank; the input has profiles of {}", ProfiledRanks(index));
}

std::vector<ProfileKind> KindsInOrder(const FlameRequest& request, const Finding* finding) {
  if (request.cuda) return {ProfileKind::kCuda};
  if (finding != nullptr && finding->kind == FindingKind::kHang)
    return {ProfileKind::kHang, request.native ? ProfileKind::kCpuBurst : ProfileKind::kCpu};
  if (request.native) return {ProfileKind::kCpuBurst, ProfileKind::kHang};
  return {ProfileKind::kCpu, ProfileKind::kCpuBurst, ProfileKind::kHang};
}

class FlameBuilder {
 public:
  FlameBuilder(ProfileIndex& index, const FlameRequest& request)
      : index_(index),
        request_(request),
        finding_(ChooseFinding(index.job(), request)),
        rank_(ChooseRank(index, finding_, request)),
        kinds_(KindsInOrder(request, finding_)),
        period_(ChoosePeriod()) {}

  FlameGraph Build() && {
    const RankProfile profile = index_.Read(rank_, period_, tree_);
    const StackTimes* own = Choose(profile);
    if (own == nullptr) ExplainAbsence();
    graph_.job = index_.job().id;
    graph_.rank = index_.identity(rank_);
    graph_.start_ns = own->start_ns;
    graph_.end_ns = own->end_ns;
    graph_.covered_ns = Whole(own->covered_ns);
    graph_.notes.assign(index_.notes().begin(), index_.notes().end());
    const std::vector<double> peers_ns =
        request_.versus_peers ? PeersMean(*own) : std::vector<double>();
    KeepNodesWithTime(*own, peers_ns);
    return std::move(graph_);
  }

 private:
  // It must fit, whatever a damaged file claims.
  static int64_t Whole(double ns) { return std::llround(std::min(ns, 0x1p60)); }

  const StackTimes* Choose(const RankProfile& profile) {
    for (const ProfileKind kind : kinds_) {
      graph_.kind = kind;
      if (!profile[kind].empty()) return &profile[kind];
    }
    return nullptr;
  }

  // Where and for how long the rank has what is asked for, at any time.
  std::optional<Period> Extent() {
    StackTree tree(StackTree::Lines::kMerged, 0);
    const RankProfile profile = index_.Read(rank_, {}, tree);
    const StackTimes* times = Choose(profile);
    if (times == nullptr) return std::nullopt;
    return Period{times->start_ns, times->end_ns}.Shifted(
        -index_.job().ranks[rank_].clock_ahead_ns);
  }

  int64_t JobStartNs() {
    if (index_.job().start_ns) return *index_.job().start_ns;
    return Extent().value_or(Period{0, 0}).from_ns;
  }

  Period ChoosePeriod() {
    if (finding_ != nullptr) return PeriodOf(*finding_);
    Period period;
    if (request_.from) period.from_ns = Resolve(*request_.from, JobStartNs());
    if (request_.to) period.to_ns = Resolve(*request_.to, JobStartNs());
    if (period.from_ns >= period.to_ns) Fail("--from is not before --to");
    return period;
  }

  [[noreturn]] void ExplainAbsence() {
    const std::string who = DescribeRanks({index_.identity(rank_)});
    if (const std::optional<Period> extent = Extent()) {
      Fail("{} has no {} in that period; it has from {:.3f}s to {:.3f}s after the job's start", who,
           WhatIsWanted(request_), ToSeconds(extent->from_ns - JobStartNs()),
           ToSeconds(extent->to_ns - JobStartNs()));
    }
    std::string notes;
    for (const std::string& note : index_.notes()) notes += " " + note;
    Fail("{} has no {}; {}.{}", who, WhatIsWanted(request_), HowToGet(request_), notes);
  }

  // By node.
  std::vector<double> PeersMean(const StackTimes& own) {
    std::vector<double> mean_ns;
    for (const size_t peer : index_.Peers(rank_)) {
      const RankProfile profile = index_.Read(peer, period_, tree_);
      const StackTimes& times = profile[graph_.kind];
      if (times.empty()) continue;
      const double scale =
          request_.cuda ? GpuScale(tree_, own, times) : own.covered_ns / times.covered_ns;
      mean_ns.resize(tree_.nodes().size());
      for (const auto& [node, time] : times.by_node) mean_ns[node] += scale * time.ns;
      graph_.peers.push_back(index_.identity(peer));
      if (graph_.peers.size() == kMostPeers) break;
    }
    if (graph_.peers.empty()) {
      Fail("--vs peers: no other rank in the role of {} has a {} for that period",
           DescribeRanks({graph_.rank}), request_.cuda ? "CUDA profile" : "profile of that kind");
    }
    for (double& ns : mean_ns) ns /= graph_.peers.size();
    return mean_ns;
  }

  // The tree also holds the stacks of the other kinds of profile.
  void KeepNodesWithTime(const StackTimes& own, const std::vector<double>& peers_ns) {
    std::vector<FlameGraph::Node> nodes;
    for (const StackTree::Node& node : tree_.nodes())
      nodes.push_back({node.parent, node.frame, node.line});
    for (const auto& [node, time] : own.by_node) {
      nodes[node].ns = Whole(time.ns);
      nodes[node].off_cpu_ns = Whole(time.off_cpu_ns);
    }
    for (size_t i = 0; i < peers_ns.size(); ++i) nodes[i].peers_ns = Whole(peers_ns[i]);
    std::vector<bool> kept(nodes.size());
    for (size_t i = nodes.size(); i-- > 1;) {
      if (kept[i] || nodes[i].ns > 0 || nodes[i].peers_ns > 0)
        kept[i] = kept[nodes[i].parent] = true;
    }
    std::vector<uint32_t> places(nodes.size());
    std::map<uint32_t, uint32_t> frame_places;
    graph_.nodes.resize(1);
    for (size_t i = 1; i < nodes.size(); ++i) {
      if (!kept[i]) continue;
      const auto [frame, added] = frame_places.try_emplace(nodes[i].frame, graph_.frames.size());
      if (added) graph_.frames.push_back(tree_.frames()[nodes[i].frame]);
      places[i] = graph_.nodes.size();
      nodes[i].parent = places[nodes[i].parent];
      nodes[i].frame = frame->second;
      graph_.nodes.push_back(nodes[i]);
    }
  }

  FlameGraph graph_;
  ProfileIndex& index_;
  const FlameRequest& request_;
  const Finding* const finding_;
  const size_t rank_;
  const std::vector<ProfileKind> kinds_;  // the first that the rank has is drawn
  const Period period_;
  StackTree tree_{StackTree::Lines::kMerged, kMostNodes};
};

}  // namespace

FlameGraph SelectFlameGraph(std::vector<JobReport> jobs,
                            std::span<const std::unique_ptr<ProfileSource>> profiles,
                            const FlameRequest& request) {
  const JobReport job = ChooseJob(std::move(jobs), profiles, request);
  ProfileIndex index(job, profiles);
  return FlameBuilder(index, request).Build();
}

}  // namespace laggard
