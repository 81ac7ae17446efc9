#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "agent/rule_keeper.h"

namespace laggard {

struct SiteSettings {
  std::string site_folder;  // for the control file
  std::string spool;        // absolute
  RuleSource rules;
  // The arguments with which this program serves one user, but for the user's number.
  std::vector<std::string> arguments;
  RuleKeeper::Say say;
};

// Serves all users until SIGTERM or SIGINT. Root keeps the rules, and looks only at the names and
// owners of the spool's folders; all else is done by a child that has become the folder's owner.
// Throws InputError if a folder cannot be used, or another agent serves the site.
void RunSiteAgent(const SiteSettings& settings);

// For that child. Throws unless the user has a folder in the spool.
void BecomeSpoolUser(const std::string& spool, uid_t user);

}  // namespace laggard
