#pragma once

#include "model/profile.h"
#include "plugin/cupti/activity.h"
#include "plugin/cupti/pc_sampler.h"
#include "plugin/cupti/symbols.h"

namespace laggard::cuda {

// Puts each kernel's time under the stack that launched it. Samples do not say which launch they
// are from, so a kernel's time is split among its instructions in the same shares under each stack.
Profile BuildProfile(const GpuWork& work, const PcSamples& samples, Symbols& symbols);

}  // namespace laggard::cuda
