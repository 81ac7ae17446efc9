#include "sim/job_model.h"

#include <list>
#include <mutex>
#include <utility>

#include "sim/recorder.h"

namespace laggard::sim {
namespace {

// Shares one run among its ranks' sources.
class BlockQueues {
 public:
  explicit BlockQueues(const JobSpec& spec) : recorder_(spec), queues_(spec.ranks) {}

  bool Pop(int rank, Block& block) {
    const std::lock_guard lock(mutex_);
    const auto push = [this](int owner, Block due) { queues_[owner].push_back(std::move(due)); };
    while (queues_[rank].empty()) {
      if (!recorder_.Advance(push)) return false;
    }
    block = std::move(queues_[rank].front());
    queues_[rank].pop_front();
    return true;
  }

 private:
  std::mutex mutex_;
  JobRecorder recorder_;
  std::vector<std::list<Block>> queues_;
};

class ModelledSource : public BlockSource {
 public:
  ModelledSource(Process process, int rank, std::shared_ptr<BlockQueues> queues)
      : process_(std::move(process)), rank_(rank), queues_(std::move(queues)) {}

  const Process& process() const override { return process_; }
  bool Next(Block& block, size_t) override { return queues_->Pop(rank_, block); }

 private:
  const Process process_;
  const int rank_;
  const std::shared_ptr<BlockQueues> queues_;
};

}  // namespace

std::vector<std::unique_ptr<BlockSource>> SourcesOf(const JobSpec& spec) {
  const auto queues = std::make_shared<BlockQueues>(spec);
  std::vector<std::unique_ptr<BlockSource>> sources;
  for (const int rank : RecordedRanks(spec)) {
    sources.push_back(std::make_unique<ModelledSource>(ProcessOf(spec, rank), rank, queues));
  }
  return sources;
}

SimulatedJob Simulate(const JobSpec& spec) { return {SourcesOf(spec), TruthOf(spec)}; }

}  // namespace laggard::sim
