#include "plugin/announcer.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/file_descriptor.h"
#include "plugin/identity.h"

namespace laggard::plugin {
namespace {

constexpr std::chrono::milliseconds kAnnouncerPause{500};

bool HasMapped(std::string_view name) {
  const FileDescriptor maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> buffer{};
  std::string text;
  for (ssize_t size = 0; (size = read(maps.number(), buffer.data(), buffer.size())) > 0;) {
    text.erase(0, text.size() - std::min(text.size(), name.size()));
    if (text.append(buffer.data(), size).find(name) != std::string::npos) return true;
  }
  return false;
}

// A process has one permitted tracer, and cannot ask which. MPI and UCX permit all, so that ranks
// can copy from each other's memory, and would fail if that were narrowed.
bool MayHavePermittedOthers(bool has_mpi_launcher) {
  return HasMapped("/libuct_cma.") || (has_mpi_launcher && HasMapped("/libmpi"));
}

bool HasMpiLauncher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

Announcer::Announcer(const Options& options, std::string node_folder, const Process& process)
    : is_on_(options.agent),
      has_mpi_launcher_(HasMpiLauncher()),
      node_folder_(std::move(node_folder)),
      note_{.process = process,
            .labels = DescribeJob(process),
            .stacks = options.stacks,
            .cuda = options.cuda_profile != kCudaProfiles.front()} {}

void Announcer::Refresh(const std::string& folder) {
  const auto now = std::chrono::steady_clock::now();
  if (!is_on_ || now < next_) return;
  next_ = now + kAnnouncerPause;
  if (marker_ && marker_->IsInPlace()) return PermitAgent();

  marker_.reset();
  std::array<char, PATH_MAX> canonical{};
  const std::optional<recording::FolderId> id = recording::IdentifyFolder(folder);
  if (!id || realpath(folder.c_str(), canonical.data()) == nullptr) return;
  canonical_folder_ = canonical.data();
  note_.folder = *id;
  ReadMarkers(node_folder_, nullptr);  // where no agent runs, nobody else removes the dead's
  PermitAgent();
  try {
    marker_.emplace(node_folder_,
                    Marker{MarkerKind::kRank, canonical_folder_, recording::Encode(note_)});
  } catch (const std::system_error&) {
    next_ = now + 20 * kAnnouncerPause;
  }
}

// Under Yama, only a process's ancestors may read its memory unless it names another.
void Announcer::PermitAgent() {
  if (!note_.stacks) return;
  const std::vector<Marker> agents = ReadMarkers(node_folder_, nullptr, MarkerKind::kAgent);
  const Marker* agent = AgentFor(canonical_folder_, agents);
  if (agent == nullptr || agent->pid == 0 || agent->pid == permitted_pid_) return;
  permitted_pid_ = agent->pid;
  if (!MayHavePermittedOthers(has_mpi_launcher_)) prctl(PR_SET_PTRACER, agent->pid, 0, 0, 0);
}

}  // namespace laggard::plugin
