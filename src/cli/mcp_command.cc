#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/command.h"
#include "cli/inputs.h"
#include "cli/reporting.h"
#include "config/token.h"
#include "http/url.h"
#include "mcp/stdio_transport.h"

namespace laggard {
namespace {

using FileIds = std::set<std::pair<dev_t, ino_t>>;

// A number that changes when a file under `path` comes, goes or is written to.
uint64_t StampOf(const std::string& path, FileIds& seen) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !seen.emplace(status.st_dev, status.st_ino).second)
    return 0;
  uint64_t stamp = HashCombine(HashText(path, status.st_ino), status.st_size);
  stamp = HashCombine(stamp, status.st_ctim.tv_sec * kSecondNs + status.st_ctim.tv_nsec);
  if (!S_ISDIR(status.st_mode)) return stamp;
  std::error_code error;
  std::filesystem::directory_iterator entry(path, error);
  for (; !error && entry != end(entry); entry.increment(error))
    stamp += StampOf(entry->path(), seen);
  return stamp;
}

// A model does not see standard error, where AnalyzePaths says what is wrong with each file.
AnalyzedInputs AnalyzeOrExplain(const std::vector<std::string>& paths) {
  try {
    return AnalyzePaths(paths, {});
  } catch (const std::runtime_error& error) {
    std::vector<std::string> reasons;
    for (const auto& [file, cause] : OpenInputs(paths).problems)
      reasons.emplace_back(InputError(file, cause).what());
    if (reasons.empty()) throw;
    throw std::runtime_error(error.what() + ("; " + FormatList(reasons, 3)));
  }
}

// The jobs under some paths, analysed when first asked for and again once a file has changed.
class PathJobs : public mcp::CatalogueSource {
 public:
  explicit PathJobs(std::vector<std::string> paths) : paths_(std::move(paths)) {}

  const mcp::Catalogue& Read() override {
    // Taken first, so that what is written during the analysis is read next time.
    FileIds seen;
    uint64_t stamp = 0;
    for (const std::string& path : paths_) stamp += StampOf(path, seen);
    if (stamp == stamp_) return catalogue_;
    stamp_.reset();
    profiles_.clear();
    AnalyzedInputs inputs = AnalyzeOrExplain(paths_);
    catalogue_ = {std::move(inputs.jobs), std::move(inputs.problems)};
    profiles_ = std::move(inputs.profiles);
    stamp_ = stamp;
    return catalogue_;
  }

  FlameGraph Flame(const JobReport& job, const FlameRequest& request) override {
    return SelectFlameGraph({job}, profiles_, request);
  }

 private:
  std::vector<std::string> paths_;
  std::optional<uint64_t> stamp_;
  mcp::Catalogue catalogue_;
  std::vector<std::unique_ptr<ProfileSource>> profiles_;
};

bool IsUrl(const std::string& text) {
  return text.starts_with("http://") || text.starts_with("https://");
}

int RelayTo(std::string url) {
  constexpr std::string_view kEndpoint = "/mcp";
  if (http::ParseUrl(url).path.ends_with(kEndpoint)) url.erase(url.rfind(kEndpoint));
  const Options options = ReadOptions();
  http::Client server(url, {ReadToken(options), options.ca_file, std::chrono::minutes(2)});
  mcp::RelayLines(std::cin, std::cout, server);
  return 0;
}

int RunMcp(const std::vector<std::string>& paths) {
  if (std::ranges::any_of(paths, IsUrl)) {
    if (paths.size() > 1) throw std::invalid_argument("mcp takes either one URL, or paths");
    return RelayTo(paths.front());
  }
  for (const std::string& path : paths) {
    // One that is absent may be made later, by the job's first run.
    std::error_code absent;
    if (std::filesystem::is_other(path, absent))
      throw InputError(path, "is a pipe, a socket or a device; mcp needs what it can read again");
  }
  PathJobs jobs(paths);
  mcp::ServeLines(std::cin, std::cout, jobs);
  return 0;
}

}  // namespace

Action DeclareMcp(Flags& flags) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  flags.Option(
      "path", *paths,
      "Files and folders, as for analyze, or the URL of a server; a client can read no others");
  return [paths] { return RunMcp(*paths); };
}

}  // namespace laggard
