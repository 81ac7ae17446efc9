#pragma once

#include <cstdint>

#include "model/profile.h"

namespace laggard {

// What a frame's name and file say about it.

enum class Activity : uint8_t { kNone, kDataLoader, kGarbageCollection, kCheckpoint, kCompilation };

// How much a frame tells the author of the job, the least first.
enum class Authorship : uint8_t {
  kSystem,   // threads, the interpreter, the C library, CUDA's calls
  kRuntime,  // Python's standard library, PyTorch's plumbing, and other native code
  kLibrary,  // installed Python packages, and PyTorch's operators
  kUser,
};

struct FrameTraits {
  Authorship authorship = Authorship::kSystem;
  Activity activity = Activity::kNone;
  bool waits_for_ranks = false;  // or for the GPU, which waits for them
  bool idles = false;            // as a stack's last frame: it sleeps, or waits for a lock or input
  bool passes_on = false;        // it only hands a call on, whatever is called
  bool in_nccl = false;          // or RCCL; native code or a kernel
};

// An address, or a stand-in for a name: "[libc.so.6]".
bool IsNameless(const Frame& frame);

FrameTraits TraitsOf(const Frame& frame);

// That of a stack in `outer` that goes on into a frame of `inner`.
Activity Within(Activity outer, Activity inner);

}  // namespace laggard
