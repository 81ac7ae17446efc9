#pragma once

#include <cstdint>

#include "sim/job_spec.h"

namespace laggard::sim {

// The ways in which a job's ranks are divided into communicators.
enum class Axis : uint8_t {
  kWorld,
  kGroup,     // neighbours: a tensor, shard or expert group
  kReplicas,  // the ranks of one stage that have the same place in their groups
  kPipeline,
};
inline constexpr int kAxisCount = 4;

constexpr int HostOf(int rank) { return rank / kGpusPerHost; }

// Evenly spaced ranks.
struct Members {
  int first = 0;
  int count = 1;
  int stride = 1;

  int operator[](int place) const { return first + place * stride; }
  int PlaceOf(int rank) const { return (rank - first) / stride; }
  bool SpansHosts() const { return HostOf(first) != HostOf((*this)[count - 1]); }
  int HostCount() const {
    return stride >= kGpusPerHost ? count : HostOf((*this)[count - 1]) - HostOf(first) + 1;
  }
  bool Contains(int rank) const {
    return rank >= first && (rank - first) % stride == 0 && PlaceOf(rank) < count;
  }
  bool TouchesHost(int host) const {
    for (int gpu = 0; gpu < kGpusPerHost; ++gpu) {
      if (Contains(host * kGpusPerHost + gpu)) return true;
    }
    return false;
  }
};

struct Topology {
  explicit Topology(const JobSpec& spec)
      : ranks(spec.ranks),
        group_size(HasGroups(spec.layout) ? spec.group_size : 1),
        stages(HasPipeline(spec.layout) ? spec.stages : 1),
        stage_size(ranks / stages) {}

  int StageOf(int rank) const { return rank / stage_size; }
  Members Stage(int stage) const { return {stage * stage_size, stage_size, 1}; }

  // The communicator of `rank` along `axis`.
  Members Along(Axis axis, int rank) const {
    switch (axis) {
      case Axis::kGroup:
        return {rank - rank % group_size, group_size, 1};
      case Axis::kReplicas:
        return {StageOf(rank) * stage_size + rank % group_size, stage_size / group_size,
                group_size};
      case Axis::kPipeline:
        return {rank % stage_size, stages, stage_size};
      default:
        return {0, ranks, 1};
    }
  }

  int ranks;
  int group_size;
  int stages;
  int stage_size;
};

}  // namespace laggard::sim
