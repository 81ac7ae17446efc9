#include "agent/stack_profiler.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "agent/stack_rank.h"
#include "agent/stack_threads.h"

namespace laggard {
namespace {

constexpr std::chrono::seconds kLongestFinish(10);

using Ranks = std::vector<std::shared_ptr<RankStacks>>;

}  // namespace

struct StackProfiler::State {
  // The body of the thread that reads the requests, once after each tick.
  void PassOnRequests() {
    std::map<std::filesystem::path, uint64_t> serials;
    while (const std::optional<Ranks> now = AwaitTick()) {
      std::map<std::filesystem::path, Ranks> by_folder;
      for (const auto& rank : *now) by_folder[rank->rank().folder].push_back(rank);
      std::erase_if(serials, [&](const auto& entry) { return !by_folder.contains(entry.first); });
      for (const auto& [folder, members] : by_folder) {
        const std::optional<StackRequest> request = ReadStackRequest(folder);
        const auto [known, is_new] = serials.try_emplace(folder);
        if (!request || std::exchange(known->second, request->serial) == request->serial) continue;
        // One that names no ranks and was there before these is about those that they replace.
        if (is_new && request->ranks.empty()) continue;
        for (const auto& rank : members) rank->Ask(*request);
      }
    }
  }

  // Gives nothing at the end.
  std::optional<Ranks> AwaitTick() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return finished || std::exchange(ticked, false); });
    return finished ? std::nullopt : std::optional(ranks);
  }

  Options options;
  LooseThreads threads;
  bool reads_requests = false;

  std::mutex mutex;
  std::condition_variable changed;
  Ranks ranks;
  std::vector<std::weak_ptr<RankStacks>> left;  // their threads hold them until all is written
  bool ticked = false;
  bool finished = false;
};

StackProfiler::StackProfiler(const Options& options) : state_(std::make_shared<State>(options)) {
  state_->finished = !options.stacks && options.cuda_profile == kCudaProfiles.front();
}

StackProfiler::~StackProfiler() { Finish(); }

void StackProfiler::Tick(std::span<const RankProcess> ranks) {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  if (state.finished || (ranks.empty() && state.ranks.empty())) return;
  std::erase_if(state.ranks, [&](const std::shared_ptr<RankStacks>& known) {
    if (std::ranges::count(ranks, known->rank()) > 0) return false;
    known->End();
    state.left.push_back(known);
    return true;
  });
  std::erase_if(state.left, [](const auto& rank) { return rank.expired(); });
  for (const RankProcess& rank : ranks) {
    if (std::ranges::count(state.ranks, rank, &RankStacks::rank) > 0) continue;
    Options options = state.options;
    options.stacks &= rank.stacks;
    if (rank.cuda) options.cuda_profile = "kernels";
    const auto added = state.ranks.emplace_back(std::make_shared<RankStacks>(rank, options));
    if (options.stacks) state.threads.Start([added] { added->SampleSteadily(); });
    state.threads.Start([added] { added->ServeRequests(); });
  }
  if (!std::exchange(state.reads_requests, true))
    state.threads.Start([shared = state_] { shared->PassOnRequests(); });
  state.ticked = true;
  state.changed.notify_all();
}

bool StackProfiler::IsWritingLastStretches() const {
  const std::scoped_lock lock(state_->mutex);
  return !std::ranges::all_of(state_->left, [](const auto& rank) { return rank.expired(); });
}

void StackProfiler::Finish() {
  {
    const std::scoped_lock lock(state_->mutex);
    if (std::exchange(state_->finished, true)) return;
    for (const auto& rank : std::exchange(state_->ranks, {})) rank->End();
    state_->changed.notify_all();
  }
  state_->threads.AwaitAll(std::chrono::steady_clock::now() + kLongestFinish);
}

}  // namespace laggard
