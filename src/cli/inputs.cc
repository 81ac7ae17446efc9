#include "cli/inputs.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "agent/stack_request.h"
#include "base/error.h"
#include "base/input_file.h"
#include "diagnosis/node_matching.h"
#include "diagnosis/what_if.h"
#include "import/each_file.h"
#include "import/flight_recorder.h"
#include "import/inspector.h"
#include "import/node_files.h"
#include "import/placement.h"
#include "import/ras.h"
#include "import/torch_trace.h"
#include "import/unread_formats.h"
#include "import/what_if.h"
#include "recording/reader.h"

namespace laggard {
namespace {

// Most files show their format at once. A log may begin with a launcher's chatter.
constexpr size_t kShortHeadBytes = 8 << 10;
constexpr size_t kLongHeadBytes = 1 << 20;

enum class Format : uint8_t {
  kRecording,
  kInspector,
  kTorchTrace,
  kFlightRecorder,
  kRas,
  kWhatIf,
  kWhatIfCompanion,
  kNodeFile,
  kPlacement,
};

// Lists each file once, however many names and links lead to it.
class FileFinder {
 public:
  explicit FileFinder(std::vector<InputError>& problems) : problems_(problems) {}

  void AddGiven(const std::string& path) {
    const size_t before = met_ + problems_.size();
    Add(path, /*given=*/true);
    if (met_ + problems_.size() == before)
      problems_.emplace_back(path, "is a folder with no files");
  }

  const std::vector<std::string>& files() const { return files_; }

 private:
  void Add(const std::string& path, bool given) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) {
      problems_.emplace_back(path, "cannot be opened: " + std::generic_category().message(errno));
    } else if (!seen_.emplace(status.st_dev, status.st_ino).second) {
      met_ += given;
    } else if (S_ISDIR(status.st_mode)) {
      AddFolder(path);
    } else if (S_ISREG(status.st_mode) || given) {
      files_.push_back(path);
      ++met_;
    } else {
      problems_.emplace_back(path, "is a pipe, a socket or a device, not a file");
    }
  }

  void AddFolder(const std::string& folder) {
    std::vector<std::string> paths;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (!name.starts_with(kStackRequestName) && name != kHtmlReportName)
        paths.push_back(entry->path());
    }
    if (error) problems_.emplace_back(folder, "cannot be listed: " + error.message());
    std::ranges::sort(paths);
    for (const std::string& path : paths) Add(path, /*given=*/false);
  }

  std::vector<InputError>& problems_;
  std::vector<std::string> files_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  size_t met_ = 0;
};

std::optional<Format> FormatOf(std::string_view head) {
  if (IsRecording(head)) return Format::kRecording;
  if (IsInspectorLog(head)) return Format::kInspector;
  if (IsTorchTrace(head)) return Format::kTorchTrace;
  if (IsFlightRecorderDump(head)) return Format::kFlightRecorder;
  if (IsRasStatus(head)) return Format::kRas;
  if (IsWhatIfTrace(head)) return Format::kWhatIf;
  if (IsWhatIfCompanion(head)) return Format::kWhatIfCompanion;
  return std::nullopt;
}

Format Recognise(const std::string& path) {
  InputFile file(path);
  std::string head;
  for (const size_t size : {kShortHeadBytes, kLongHeadBytes}) {
    if (file.Append(head, size - head.size()) == 0 || IsArchive(head)) break;
    if (const std::optional<Format> format = FormatOf(head)) return *format;
  }
  // Only now: a job's own log may follow many lines of NCCL's.
  if (!IsArchive(head) && IsNodeFile(head)) return Format::kNodeFile;
  if (!IsArchive(head) && IsPlacementFile(head)) return Format::kPlacement;
  throw InputError(path, ExplainUnreadFormat(head));
}

template <typename Item>
void MoveInto(std::vector<Item>& all, std::vector<Item> more) {
  std::ranges::move(more, std::back_inserter(all));
}

// One trace at a time: each is held whole.
std::vector<JobReport> DiagnoseWhatIfTraces(const std::vector<std::string>& paths,
                                            const EngineOptions& options,
                                            std::vector<InputError>& problems) {
  std::vector<WorkTrace> traces;
  std::vector<JobReport> reports;
  for (const std::string& path : paths) {
    try {
      WorkTrace trace = ReadWhatIfTrace(path);
      if (std::ranges::find(traces, trace) != traces.end()) continue;
      reports.push_back(DiagnoseWorkTrace(trace, options));
      traces.push_back(std::move(trace));
    } catch (const InputError& error) {
      problems.push_back(error);
    }
  }
  return reports;
}

std::vector<std::unique_ptr<NodeSource>> OpenSnapshots(const std::vector<std::string>& paths,
                                                       std::vector<InputError>& problems) {
  std::vector<std::unique_ptr<NodeSource>> nodes;
  for (auto& [node, sample, notes] : ReadEachFile<NodeSnapshot>(paths, problems, ReadNodeFile))
    nodes.push_back(SourceOf(std::move(node), {std::move(sample)}, std::move(notes)));
  return nodes;
}

}  // namespace

std::vector<std::unique_ptr<NodeSource>> ReopenReadings(const ReadingFiles& files) {
  std::vector<InputError> reported_before;
  std::vector<std::unique_ptr<NodeSource>> nodes = OpenRecordings(files.recordings).nodes;
  MoveInto(nodes, OpenSnapshots(files.snapshots, reported_before));
  return nodes;
}

Inputs OpenInputs(const std::vector<std::string>& paths, const EngineOptions& options) {
  std::vector<InputError> problems;
  FileFinder finder(problems);
  for (const std::string& path : paths) finder.AddGiven(path);

  std::map<Format, std::vector<std::string>> files;
  const auto recognise = [](const std::string& path) {
    return std::vector{std::pair(Recognise(path), path)};
  };
  for (auto& [format, path] :
       ReadEachFile<std::pair<Format, std::string>>(finder.files(), problems, recognise)) {
    files[format].push_back(std::move(path));
  }

  Inputs inputs;
  OpenedRecordings recordings = OpenRecordings(files[Format::kRecording]);
  inputs.sources = std::move(recordings.sources);
  inputs.nodes = std::move(recordings.nodes);
  if (!inputs.nodes.empty()) inputs.reading_files.recordings = files[Format::kRecording];
  inputs.profiles = std::move(recordings.profiles);
  for (const auto& [path, cause] : recordings.problems) problems.emplace_back(path, cause);
  MoveInto(inputs.sources, OpenInspectorLogs(files[Format::kInspector], problems));
  MoveInto(inputs.sources, OpenTorchTraces(files[Format::kTorchTrace], problems, &inputs.profiles));
  MoveInto(inputs.sources, OpenFlightRecorderDumps(files[Format::kFlightRecorder], problems));
  MoveInto(inputs.reports, ReadRasStatus(files[Format::kRas], problems));
  MoveInto(inputs.reports, DiagnoseWhatIfTraces(files[Format::kWhatIf], options, problems));
  MoveInto(inputs.nodes, OpenSnapshots(files[Format::kNodeFile], problems));
  inputs.reading_files.snapshots = files[Format::kNodeFile];
  inputs.placements = ReadEachFile<Placement>(files[Format::kPlacement], problems, ReadPlacements);
  if (files[Format::kWhatIf].empty()) {
    for (const std::string& path : files[Format::kWhatIfCompanion]) {
      problems.emplace_back(path, "belongs beside a what-if trace; give the trace itself");
    }
  }

  for (const InputError& problem : problems) {
    inputs.problems.push_back({problem.path(), problem.cause()});
  }
  std::ranges::stable_sort(inputs.problems, {}, &InputProblem::file);
  return inputs;
}

}  // namespace laggard
