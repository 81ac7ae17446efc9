#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "config/options.h"
#include "plugin/cupti/cupti_api.h"
#include "plugin/cupti/python_frames.h"
#include "plugin/cupti/symbols.h"
#include "recording/sample_writer.h"

namespace laggard::cuda {

// Takes one process's CUDA profiles, in bursts, on a thread of its own. Only that thread loads
// CUPTI or touches a file. Never destroyed.
class Profiler {
 public:
  // There is one for the process. At exit, it ends its burst and is given a moment to write it.
  static void Start(const Options& options);
  ~Profiler() = delete;

 private:
  explicit Profiler(const Options& options);
  static void StopAtExit();

  void Run();
  void RunBursts();
  bool RunBurst(bool requested);
  bool Sleep(int64_t duration_ns);
  void Write(const Profile& profile);
  void SayOnce(const std::string& text);

  const std::string library_;
  const std::string folder_;
  const std::string request_path_;
  const int64_t interval_ns_;
  const int64_t burst_ns_;
  const PythonFrames python_;
  bool sample_instructions_;
  std::optional<CuptiApi> api_;
  ProfileWriter writer_;
  Symbols symbols_;
  std::set<std::string> lasting_notes_;
  std::set<std::string> said_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool exiting_ = false;
  bool stopped_ = false;
};

}  // namespace laggard::cuda
