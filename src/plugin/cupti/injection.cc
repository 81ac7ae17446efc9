// The CUDA driver loads the library that CUDA_INJECTION64_PATH names, and calls this as it starts.

#include <atomic>
#include <cerrno>
#include <exception>

#include "config/options.h"
#include "plugin/background.h"
#include "plugin/cupti/profiler.h"
#include "plugin/decision.h"

// It always reports success, which is 1.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  static std::atomic_flag called;
  const int saved_errno = errno;
  try {
    const laggard::Options options = laggard::plugin::DecideOptions();
    if (!called.test_and_set() && options.enable && options.cuda_profile != "off") {
      laggard::cuda::Profiler::Start(options);
    }
  } catch (const std::exception& error) {
    laggard::plugin::PrintFailure(error);
  }
  errno = saved_errno;
  return 1;
}
