#include "agent/spool_sweeper.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "agent/stack_request.h"

namespace laggard {

namespace fs = std::filesystem;

bool SweepSpool(const UserSpool& spool, std::span<const RankProcess> ranks,
                std::chrono::seconds quiet) {
  const auto is_quiet = [&](const fs::path& path) {
    std::error_code missing;
    const auto changed = fs::last_write_time(path, missing);
    return missing || fs::file_time_type::clock::now() - changed >= quiet;
  };
  bool is_any_left = false;
  for (const std::string& parent : {spool.jobs(), spool.labels()}) {
    std::error_code error;
    for (fs::directory_iterator entry(parent, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const fs::path name = entry->path().filename();
      const fs::path folder = spool.jobs() / name;
      const fs::path labels = spool.labels() / name;
      const bool is_over =
          is_quiet(folder) && is_quiet(labels) &&
          std::ranges::none_of(ranks, [&](const auto& rank) { return rank.folder == folder; });
      if (is_over) RemoveStackRequest(folder);
      if (is_over && (rmdir(folder.c_str()) == 0 || errno == ENOENT)) {
        unlink(labels.c_str());
      } else {
        is_any_left = true;
      }
    }
  }
  return is_any_left;
}

void RemoveEmptySpool(const UserSpool& spool) {
  std::error_code ignored;
  fs::remove_all(spool.node(), ignored);
  for (const std::string& folder : {spool.jobs(), spool.labels(), spool.folder()}) {
    rmdir(folder.c_str());
  }
}

}  // namespace laggard
