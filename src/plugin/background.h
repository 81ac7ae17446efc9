#pragma once

#include <exception>
#include <functional>
#include <string_view>

namespace laggard::plugin {

// Runs `body` on a detached thread that takes no signals, so the job's handlers never run on it
// and a SIGXFSZ or SIGPIPE that it causes kills nothing. An exception ends only this thread.
void StartBackgroundThread(const char* name, std::function<void()> body);

// Writes one line to standard error, without the job's stdio.
void PrintWarning(std::string_view text) noexcept;
// The same for an exception, with no allocation.
void PrintFailure(const std::exception& error) noexcept;

}  // namespace laggard::plugin
