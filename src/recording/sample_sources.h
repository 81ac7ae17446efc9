#pragma once

#include <memory>

#include "model/profile.h"
#include "model/reading.h"
#include "recording/recording_source.h"

namespace laggard::recording {

// With `following`, the end of the newest segment is not the end of the recording.
std::unique_ptr<NodeSource> OpenNodeSegments(std::string host,
                                             std::shared_ptr<SegmentQueue> segments,
                                             bool following);
std::unique_ptr<ProfileSource> OpenProfileSegments(Process process,
                                                   std::shared_ptr<SegmentQueue> segments,
                                                   bool following);

}  // namespace laggard::recording
