#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "model/block.h"
#include "sim/job_spec.h"
#include "sim/truth.h"

namespace laggard::sim {

struct SimulatedJob {
  std::vector<std::unique_ptr<BlockSource>> sources;
  Truth truth;
};

// A seeded model of a training job:
//
//   SimulatedJob job = Simulate({.layout = Layout::kThreeD, .ranks = 32, .group_size = 2,
//                                .stages = 4, .fault = {FaultKind::kSlowGpu, 13, 1.5},
//                                .micro_batches = 8});
//   Score score = Judge(job.truth, Analyze(std::move(job.sources))[0].findings);
SimulatedJob Simulate(const JobSpec& spec);

// One source for each recorded rank, in order of rank. The job is played as they are read, and
// blocks are held only for sources that lag behind the others.
std::vector<std::unique_ptr<BlockSource>> SourcesOf(const JobSpec& spec);

// Writes the job into `folder` as recordings, in bounded memory, and returns the number of
// operations in them. Throws std::system_error if it cannot.
uint64_t WriteRecordings(const JobSpec& spec, const std::string& folder);

}  // namespace laggard::sim
