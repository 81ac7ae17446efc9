#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file_descriptor.h"

namespace laggard {

// Gives nothing, with errno set, if the file is not open, cannot be read or is too large.
std::optional<std::string> ReadSmallFile(const FileDescriptor& file, size_t most_bytes);

// Ends each text with a zero byte.
std::string JoinTexts(const std::vector<std::string>& texts);

// The texts in a file that JoinTexts made. There are none unless it is a whole, plain file that
// only root or this user can change. It follows no link and waits for no pipe.
std::vector<std::string> ReadTrustedTexts(const std::string& path, size_t most_bytes);

}  // namespace laggard
