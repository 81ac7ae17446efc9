#pragma once

#include <csignal>
#include <functional>
#include <string>

#include "sim/job_spec.h"

namespace laggard::sim {

// Puts off the signals that would end this process until the object goes, so that objects made
// after it are destroyed first. Make it before starting any thread.
class HeldSignals {
 public:
  HeldSignals();
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  // Waits for a child to end, or returns false if a signal is being put off.
  bool AwaitChild() const;

 private:
  sigset_t held_;
  sigset_t before_;
};

// Runs a modelled job in real time, as one process for each rank, each of which calls `prepare`
// and then loads the plugin. Returns false if a signal cut it short, and throws if a rank fails.
// No process is left in any case.
bool RunLiveJob(const JobSpec& spec, const std::string& plugin_path, const HeldSignals& signals,
                const std::function<void(int rank)>& prepare);

}  // namespace laggard::sim
