#include <fmt/format.h>

#include <filesystem>
#include <iostream>
#include <memory>
#include <set>
#include <stdexcept>

#include "base/staged_file.h"
#include "base/text.h"
#include "cli/bundle_export.h"
#include "cli/command.h"
#include "cli/reporting.h"
#include "cli/scope_flags.h"
#include "report/timeline_writer.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;

struct ExportArguments {
  std::string format = "perfetto";
  std::string output;
  int64_t finding = 0;
  bool redact = false;
  ScopeFlags scope;
  std::vector<std::string> paths;
};

// A TimelineWriter that counts what it is given, and names the output in its failures.
class Export : public TimelineSink {
 public:
  explicit Export(const ExportArguments& arguments)
      : arguments_(arguments), file_(arguments.output) {}

  void Add(const std::string& job_id, const RankIdentity& rank,
           std::span<const AlignedOperation> operations) override {
    try {
      if (!writer_) Open();
      writer_->Add(job_id, rank, operations);
    } catch (const std::runtime_error& error) {
      Fail(error);
    }
    given_ += operations.size();
  }

  // Returns the number of operations written. With none, no file is made.
  uint64_t Commit() {
    uint64_t written = 0;
    try {
      if (writer_) written = writer_->Finish();
    } catch (const std::runtime_error& error) {
      Fail(error);
    }
    if (written > 0) file_.Commit();
    return written;
  }

  uint64_t given() const { return given_; }

 private:
  void Open() {
    writer_ =
        (arguments_.format == "parquet" ? MakeParquetWriter : MakePerfettoWriter)(file_.path());
  }

  [[noreturn]] void Fail(const std::runtime_error& error) const {
    throw std::runtime_error(fmt::format("{}: cannot write: {}", arguments_.output, error.what()));
  }

  const ExportArguments& arguments_;
  StagedFile file_;
  std::unique_ptr<TimelineWriter> writer_;
  uint64_t given_ = 0;
};

// By identity and not by name, since links may lead to it.
bool IsAmongInputs(const fs::path& file, const std::vector<std::string>& paths) {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return false;
  constexpr auto kEverywhere = fs::directory_options::follow_directory_symlink |
                               fs::directory_options::skip_permission_denied;
  std::set<fs::path> folders_seen;
  for (const std::string& path : paths) {
    if (fs::equivalent(file, path, ignored)) return true;
    for (fs::recursive_directory_iterator entry(path, kEverywhere, ignored), end; entry != end;
         entry.increment(ignored)) {
      if (fs::equivalent(file, *entry, ignored)) return true;
      if (entry->is_directory(ignored) &&
          !folders_seen.insert(fs::canonical(*entry, ignored)).second) {
        entry.disable_recursion_pending();
      }
    }
  }
  return false;
}

int RunExport(const ExportArguments& arguments) {
  if (arguments.output.empty()) throw std::invalid_argument("export needs --output FILE");
  const EngineOptions options{.scope = arguments.scope.Parse()};
  if (IsAmongInputs(arguments.output, arguments.paths)) {
    throw std::invalid_argument(arguments.output +
                                ": is among the input files; choose another --output");
  }
  if (arguments.format == "bundle") {
    ExportBundle({arguments.paths, options, arguments.finding, arguments.redact, arguments.output});
    return 0;
  }
  if (arguments.redact || arguments.finding != 0) {
    throw std::invalid_argument("--finding and --redact need --format bundle");
  }
  Export output(arguments);
  AnalyzePaths(arguments.paths, options, &output);
  const uint64_t written = output.Commit();
  if (written == 0) {
    throw std::runtime_error(
        "no operation to export; that takes recordings, NCCL Inspector logs, PyTorch traces or "
        "Flight Recorder dumps");
  }
  const uint64_t left_out = output.given() - written;
  std::cerr << Printable(fmt::format(
                   "laggard: wrote {} to {}{}", Plural(written, "operation"), arguments.output,
                   left_out > 0 ? "; left out " + FormatCount(left_out) + " with no time" : ""))
            << '\n';
  return 0;
}

}  // namespace

Action DeclareExport(Flags& flags) {
  const auto arguments = std::make_shared<ExportArguments>();
  flags.Choice("--format", arguments->format, {"perfetto", "parquet", "bundle"},
               "A timeline for ui.perfetto.dev, a table of operations, or a .tar.gz for a ticket");
  flags.Option("--output", arguments->output, "The file to write (required)");
  flags.Option("--finding", arguments->finding, "The id of a bundle's finding; 0 for the first");
  flags.Switch("--redact", arguments->redact, "Replace private names in a bundle with aliases");
  arguments->scope.Declare(flags);
  flags.Option("path", arguments->paths, "Files and folders, as for analyze");
  return [arguments] { return RunExport(*arguments); };
}

}  // namespace laggard
