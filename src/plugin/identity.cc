#include "plugin/identity.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/parse_number.h"

namespace laggard::plugin {
namespace {

// Environments hold secrets, so only these are recorded.
constexpr std::array kRecordedSettings = {"NCCL_ALGO",
                                          "NCCL_ALLGATHERV_ENABLE",
                                          "NCCL_BUFFSIZE",
                                          "NCCL_COLLNET_ENABLE",
                                          "NCCL_CROSS_NIC",
                                          "NCCL_CTA_POLICY",
                                          "NCCL_CUMEM_ENABLE",
                                          "NCCL_CUMEM_HOST_ENABLE",
                                          "NCCL_DEBUG",
                                          "NCCL_DMABUF_ENABLE",
                                          "NCCL_GRAPH_MIXING_SUPPORT",
                                          "NCCL_IB_ADAPTIVE_ROUTING",
                                          "NCCL_IB_DISABLE",
                                          "NCCL_IB_GID_INDEX",
                                          "NCCL_IB_HCA",
                                          "NCCL_IB_PCI_RELAXED_ORDERING",
                                          "NCCL_IB_QPS_PER_CONNECTION",
                                          "NCCL_IB_RETRY_CNT",
                                          "NCCL_IB_SL",
                                          "NCCL_IB_TC",
                                          "NCCL_IB_TIMEOUT",
                                          "NCCL_IGNORE_CPU_AFFINITY",
                                          "NCCL_MAX_CTAS",
                                          "NCCL_MAX_NCHANNELS",
                                          "NCCL_MIN_CTAS",
                                          "NCCL_MIN_NCHANNELS",
                                          "NCCL_MNNVL_ENABLE",
                                          "NCCL_NET",
                                          "NCCL_NET_GDR_LEVEL",
                                          "NCCL_NET_GDR_READ",
                                          "NCCL_NET_PLUGIN",
                                          "NCCL_NSOCKS_PERTHREAD",
                                          "NCCL_NTHREADS",
                                          "NCCL_NVLS_ENABLE",
                                          "NCCL_P2P_DISABLE",
                                          "NCCL_P2P_LEVEL",
                                          "NCCL_P2P_NET_CHUNKSIZE",
                                          "NCCL_PAT_ENABLE",
                                          "NCCL_PROTO",
                                          "NCCL_PXN_DISABLE",
                                          "NCCL_RAS_ENABLE",
                                          "NCCL_SHM_DISABLE",
                                          "NCCL_SOCKET_IFNAME",
                                          "NCCL_SOCKET_NTHREADS",
                                          "NCCL_TUNER_PLUGIN"};

// The innermost launcher first: torchrun often runs under srun or mpirun.
constexpr std::array<std::pair<const char*, const char*>, 4> kRankAndSizeVariables = {{
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
}};

constexpr size_t kLongestValue = 512;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(std::string_view(value != nullptr ? value : "").substr(0, kLongestValue));
}

std::optional<int32_t> NumberVariable(const char* name) {
  const std::optional<int32_t> number = ParseNumber<int32_t>(Variable(name));
  return number >= 0 ? number : std::nullopt;
}

std::optional<uint64_t> IoBytes(const char* path) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  std::array<char, 512> buffer{};
  const ssize_t size = read(descriptor, buffer.data(), buffer.size() - 1);
  close(descriptor);
  const std::string_view text(buffer.data(), std::max<ssize_t>(size, 0));
  uint64_t total = 0;
  for (const std::string_view label : {"rchar: ", "wchar: "}) {
    const size_t at = text.find(label);
    if (at == std::string_view::npos) return std::nullopt;
    total += std::strtoull(&buffer[at + label.size()], nullptr, 10);
  }
  return total;
}

}  // namespace

Process DescribeProcess(const Options& options, int rank_count) {
  Process process{.host = HostName(options),
                  .pid = getpid(),
                  .job_id = options.job_id,
                  .simulated = options.simulated};
  for (const auto& [rank_name, size_name] : kRankAndSizeVariables) {
    const std::optional<int32_t> rank = NumberVariable(rank_name);
    const std::optional<int32_t> size = NumberVariable(size_name);
    if (!rank || (size && (*size < rank_count || *rank >= *size))) continue;
    process.global_rank = rank;
    process.world_size = size;
    break;
  }
  if (std::string job = Variable("SLURM_JOB_ID"); !job.empty()) {
    process.slurm = {Variable("SLURM_CLUSTER_NAME"), std::move(job), Variable("SLURM_STEP_ID"),
                     static_cast<uint32_t>(NumberVariable("SLURM_RESTART_COUNT").value_or(0))};
  }
  for (const char* name : kRecordedSettings) {
    if (std::getenv(name) != nullptr) process.settings.emplace_back(name, Variable(name));
  }
  return process;
}

JobIdentity DescribeJob(const Process& process) {
  JobIdentity job{.id = JobIdOf(process), .slurm = process.slurm};
  if (process.slurm.job.empty()) return job;
  job.name = Variable("SLURM_JOB_NAME");
  job.partition = Variable("SLURM_JOB_PARTITION");
  if (const std::string array = Variable("SLURM_ARRAY_JOB_ID"); !array.empty()) {
    job.array_id = array + "_" + Variable("SLURM_ARRAY_TASK_ID");
  }
  return job;
}

std::optional<uint64_t> OtherThreadsIoBytes() {
  const std::optional<uint64_t> own = IoBytes("/proc/thread-self/io");
  const std::optional<uint64_t> all = IoBytes("/proc/self/io");
  if (!own || !all || *all < *own) return std::nullopt;
  return *all - *own;
}

}  // namespace laggard::plugin
