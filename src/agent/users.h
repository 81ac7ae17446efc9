#pragma once

#include <sys/types.h>

#include <string>

namespace laggard {

// The login name, or the number if there is none.
std::string UserName(uid_t user);
// That of a file's owner; empty if there is no such file.
std::string OwnerName(const std::string& path);

// Gives up root for good. The user cannot read this process's memory afterwards, and it gets
// SIGTERM when its parent ends. `group` is for a user with no account. Throws std::system_error.
void BecomeUser(uid_t user, gid_t group);

}  // namespace laggard
