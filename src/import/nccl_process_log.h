#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/reading.h"

namespace laggard {

// What one process's NCCL_DEBUG=INFO messages say.
class NcclProcessLog {
 public:
  // The CUDA devices with which it joined a communicator, by that one's size and id, if it has one.
  using Memberships = std::map<std::pair<int64_t, std::string>, std::set<int32_t>>;

  void Read(int32_t cuda_device, std::string_view message);

  const Memberships& memberships() const { return memberships_; }
  bool has_rank_zero() const { return has_rank_zero_; }
  void SetVersionIfUnknown(const std::string& version);
  void OfferNodeCount(int64_t ranks, int64_t nodes);

  // Adds a rank for each of its GPUs, and the ports that it lists. Adds nothing if it said nothing.
  void WriteTo(NodeSample& sample, int64_t pid) const;

 private:
  struct Channels {
    std::set<std::string> paths;
    std::set<int64_t> rdma_devices;  // NCCL's numbers
  };
  struct Port {
    std::string link_layer;
    std::optional<int64_t> rate_mbps;
  };

  void ReadChannel(int32_t cuda_device, std::string_view way);
  void ReadPortList(std::string_view list);
  void ReadCommunicator(std::string_view message);
  void ReadGpuDirect(std::string_view message);
  void WriteRank(SampleBuilder& builder, const Device& rank, const Channels& channels) const;

  std::string version_;
  std::string network_;
  std::string socket_provider_;  // libfabric's, if it runs on sockets
  std::map<int32_t, Gpu> gpus_;  // by CUDA device
  std::map<int32_t, Channels> channels_;
  std::map<std::string, Port> ports_;
  std::map<int64_t, std::set<std::string>> ports_of_device_;
  // GPUDirect needs an adapter that supports it, and one that is near enough.
  struct GpuDirectTest {
    bool passed = false;
    std::string failure;
  } support_, distance_;
  std::pair<int64_t, int64_t> largest_communicator_;  // its ranks and nodes
  Memberships memberships_;
  bool has_rank_zero_ = false;
};

}  // namespace laggard
