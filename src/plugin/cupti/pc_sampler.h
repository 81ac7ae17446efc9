#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "plugin/cupti/cupti_api.h"

namespace laggard::cuda {

// Where the warps of one burst stood. Its size is bounded.
struct PcSamples {
  using Place = std::pair<uint64_t, std::string>;  // an instruction's offset, and why it stalled

  std::map<std::string, std::map<Place, uint64_t>> by_function;  // the names are mangled
  std::set<std::string> notes;
  bool refused = false;  // for a reason that will not pass
};

// Samples the program counters of CUDA contexts, without serialising their kernels. Failures become
// notes. Not thread-safe.
class PcSampler {
 public:
  explicit PcSampler(const CuptiApi& api);
  ~PcSampler();

  // Only the first call for a context counts.
  void Start(CUcontext context);
  // It must come before the context is destroyed.
  void Stop(CUcontext context);
  void Poll();
  PcSamples Finish();

 private:
  class Buffer;
  struct Session;

  CUptiResult Configure(CUcontext context, Session& session) const;
  void Read(CUcontext context, Session& session);
  void Add(const CUpti_PCSamplingData& data, const Session& session);
  void NoteFailure(CUptiResult result);

  const CuptiApi& api_;
  std::map<CUcontext, std::unique_ptr<Session>> sessions_;  // null where it is not sampled
  PcSamples samples_;
  size_t place_count_ = 0;
};

}  // namespace laggard::cuda
