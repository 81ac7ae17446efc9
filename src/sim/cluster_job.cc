#include "sim/cluster_job.h"

#include <algorithm>
#include <system_error>

#include "sim/cluster_signs.h"
#include "sim/costs.h"

namespace laggard::sim {
namespace {

using enum FaultKind;

constexpr int kEndlessSteps = 1 << 23;
constexpr int64_t kSamplePeriodNs = 2 * kSecondNs;
constexpr int64_t kProfilePeriodNs = 10 * kSecondNs;
constexpr int64_t kStacksAfterHangNs = 20 * kSecondNs;

JobSpec Fsdp(int ranks, Fault fault) {
  return {.layout = Layout::kFsdp,
          .ranks = ranks,
          .fault = fault,
          .layer_ms = 50,
          .launch_share = 0.05};
}

JobSpec ThreeD(int ranks, Fault fault) {
  return {.layout = Layout::kThreeD,
          .ranks = ranks,
          .group_size = 4,
          .fault = fault,
          .layers = 1,
          .micro_batches = 4,
          .layer_ms = 50,
          .layer_bytes = 1 << 30,
          .activation_bytes = 256 << 20,
          .launch_share = 0.05};
}

// `Fault::from` is given as a step.
ClusterJobSpec Job(int number, std::string user, std::string name, JobSpec model, int first_host,
                   int began_s_ago, int steps = kEndlessSteps) {
  model.seed = number;
  model.steps = steps;
  model.fault.from /= steps;
  model.checkpoint = false;
  const std::string job = std::to_string(number);
  return {.identity = {.id = job + ".0",
                       .slurm = {.job = job, .step = "0"},
                       .name = std::move(name),
                       .user = std::move(user),
                       .partition = "gpu"},
          .model = model,
          .first_host = first_host,
          .began_s_ago = began_s_ago,
          .ends = steps != kEndlessSteps};
}

std::optional<int64_t> OnsetNs(const JobSpec& model, int64_t start_ns) {
  if (model.fault.kind == kNone) return std::nullopt;
  JobRun run(model, false);
  for (int step = 0; step < FirstFaultyStep(model); ++step) run.Step();
  return start_ns + static_cast<int64_t>(run.step_end_ns(model.fault.rank));
}

}  // namespace

std::vector<ClusterJobSpec> DemoCluster() {
  constexpr int kHourS = 3600;
  return {
      Job(48102, "vision", "vit-sweep", Fsdp(8, {kSlowGpu, 5, 1.4, 30}), 2, 5 * kHourS, 100),
      Job(48140, "speech", "asr-baseline", Fsdp(8, {}), 7, 3 * kHourS, 100),
      Job(48157, "research", "ablation", Fsdp(16, {kSlowGpu, 5, 1.4, 30}), 2, 2 * kHourS, 100),
      Job(48211, "pretrain", "llm-70b", ThreeD(32, {kSlowGpu, 13, 1.5, 90}), 1, 200),
      Job(48230, "vision", "vit-finetune", Fsdp(16, {}), 5, 180),
      Job(48244, "speech", "asr-large", Fsdp(8, {kLateCpu, 2, 1.5, 100}), 7, 170),
      Job(48251, "pretrain", "llm-13b", ThreeD(32, {kSlowNetworkLink, 16, 4, 90}), 8, 160),
      Job(48260, "research", "reward-model", Fsdp(16, {kHangAbsent, 6, 1, 100}), 12, 150),
  };
}

ClusterJob::ClusterJob(ClusterJobSpec spec, std::filesystem::path folder, int64_t now_ns)
    : spec_(std::move(spec)),
      folder_(std::move(folder)),
      start_ns_(now_ns - spec_.began_s_ago * kSecondNs),
      onset_ns_(OnsetNs(spec_.model, start_ns_)),
      recorder_(spec_.model),
      ranks_(spec_.model.ranks),
      written_ns_(start_ns_),
      sampled_ns_(start_ns_) {
  constexpr uint64_t kMostBytes = 4 << 20;
  for (int number = 0; number < spec_.model.ranks; ++number) {
    Rank& rank = ranks_[number];
    rank.process = ProcessOf(spec_.model, number);
    rank.process.host = HostName(spec_.first_host + HostOf(number));
    rank.process.slurm = spec_.identity.slurm;
    rank.process.job_id.clear();
    rank.operations = std::make_unique<RecordingWriter>(folder_, rank.process, kMostBytes);
    rank.cpu_profiles = std::make_unique<ProfileWriter>(folder_, rank.process, kMostBytes);
    rank.cuda_profiles = std::make_unique<ProfileWriter>(folder_, rank.process, kMostBytes);
    if (number % kGpusPerHost == 0)
      nodes_.push_back(std::make_unique<NodeWriter>(folder_, rank.process.host, kMostBytes));
  }
}

std::vector<Process> ClusterJob::processes() const {
  std::vector<Process> processes(ranks_.size());
  std::ranges::transform(ranks_, processes.begin(), &Rank::process);
  return processes;
}

void ClusterJob::Check(std::error_code error) const {
  if (error) throw std::system_error(error, folder_);
}

void ClusterJob::Take(int number, Block block) {
  Rank& rank = ranks_[number];
  ShiftHostTimes(block, start_ns_ - kJobStartNs);
  for (Communicator& communicator : block.communicators) {
    communicator.gpu = GpuOf(rank.process.host, number % kGpusPerHost);
    rank.communicators.push_back(communicator);
  }
  if (spec_.model.fault.kind == kSlowNetworkLink) {
    block.network_sends = NetworkSendsOf(spec_.model, number, rank.communicators, block.operations,
                                         block.life->host_ns > *onset_ns_ + kSecondNs);
  }
  rank.due.push_back(std::move(block));
}

void ClusterJob::PlayRank(Rank& rank, int64_t now_ns) {
  while (true) {
    while (rank.due.empty() &&
           recorder_.Advance([&](int number, Block block) { Take(number, std::move(block)); })) {
    }
    if (rank.due.empty()) {
      if (rank.latest.life->exited) return;
      // The model's hang is over after two minutes, and this one is not.
      SignOfLife& life = *rank.due.emplace_back(rank.latest).life;
      life.host_ns += kSecondNs;
      if (!life.unfinished.empty()) *life.cpu_time_ns += kSecondNs;
    }
    const Block& block = rank.due.front();
    if (block.life->host_ns > now_ns) return;
    Check(rank.operations->Write(block));
    written_ns_ = std::max(written_ns_, block.life->host_ns);
    rank.latest = {.complete_up_to = block.complete_up_to, .life = block.life};
    rank.due.pop_front();
  }
}

void ClusterJob::WriteReadingsAndProfiles(int64_t at_ns) {
  const int64_t faulty_ns = onset_ns_ ? std::max<int64_t>(at_ns - *onset_ns_, 0) : 0;
  const Moment moment{spec_.model, at_ns, at_ns - start_ns_, faulty_ns};
  for (size_t host = 0; host < nodes_.size(); ++host) {
    const int first_rank = static_cast<int>(host) * kGpusPerHost;
    Check(nodes_[host]->Write(ReadingsAt(moment, first_rank, ranks_[first_rank].process.host)));
  }
  const bool is_hung = IsHang(spec_.model.fault.kind) && faulty_ns > 0;
  for (int number = 0; number < spec_.model.ranks; ++number) {
    Rank& rank = ranks_[number];
    if (is_hung && faulty_ns / kSamplePeriodNs == kStacksAfterHangNs / kSamplePeriodNs)
      Check(rank.cpu_profiles->Write(HangStacksAt(moment, number)));
    if (is_hung || moment.age_ns % kProfilePeriodNs != 0) continue;
    Check(rank.cpu_profiles->Write(CpuProfileBefore(moment, number, kProfilePeriodNs)));
    Check(rank.cuda_profiles->Write(CudaProfileBefore(moment, number, kProfilePeriodNs)));
  }
}

void ClusterJob::PlayUntil(int64_t now_ns) {
  for (Rank& rank : ranks_) PlayRank(rank, now_ns);
  while (sampled_ns_ + kSamplePeriodNs <= written_ns_)
    WriteReadingsAndProfiles(sampled_ns_ += kSamplePeriodNs);
}

}  // namespace laggard::sim
