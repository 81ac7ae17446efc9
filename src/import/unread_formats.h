#pragma once

#include <string>
#include <string_view>

namespace laggard {

// True for a tar or zip file, in which the text of its members may show.
bool IsArchive(std::string_view head);

// Why a file that begins with `head` (decompressed), and that no reader knows, cannot be used:
// what it looks like and, where there is a way, what to do about it.
std::string ExplainUnreadFormat(std::string_view head);

}  // namespace laggard
