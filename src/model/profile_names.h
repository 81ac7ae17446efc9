#pragma once

#include <string>
#include <string_view>

#include "model/profile.h"

namespace laggard {

// The name of a frame that stands for Python frames which changed too fast to be known.
inline constexpr std::string_view kBriefCalls = "[brief calls]";

// "train.py:41", "libnccl.so.2", or nothing. Folders are left out.
std::string FramePlace(const Frame& frame);

// "load_batch (train.py:41)", for a sentence: a kernel loses its arguments and template arguments.
std::string DescribeFrame(const Frame& frame);

}  // namespace laggard
