#pragma once

// What sensors and profilers would show of a modelled job's fault. A slow GPU is power-capped, and
// a late CPU decodes its data slowly.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/block.h"
#include "model/profile.h"
#include "model/reading.h"
#include "sim/job_spec.h"

namespace laggard::sim {

struct Moment {
  const JobSpec& spec;
  int64_t unix_ns = 0;
  int64_t age_ns = 0;     // of the job
  int64_t faulty_ns = 0;  // how long its fault has lasted
};

// The same in every job.
Gpu GpuOf(const std::string& host, int index);

// Of the host whose first rank is `first_rank`.
NodeSample ReadingsAt(const Moment& moment, int first_rank, const std::string& host);

Profile CpuProfileBefore(const Moment& moment, int rank, int64_t length_ns);
Profile CudaProfileBefore(const Moment& moment, int rank, int64_t length_ns);
Profile HangStacksAt(const Moment& moment, int rank);

// What `operations` send to other hosts, if each collective is a ring.
std::vector<NetworkSends> NetworkSendsOf(const JobSpec& spec, int rank,
                                         std::span<const Communicator> communicators,
                                         std::span<const Operation> operations, bool is_faulty);

}  // namespace laggard::sim
