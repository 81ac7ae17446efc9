#include "import/node_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/input_file.h"
#include "import/nccl_log.h"
#include "import/output_reader.h"
#include "import/pasted_text.h"
#include "import/text_lines.h"
#include "import/text_match.h"

namespace laggard {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
constexpr size_t kLongestLineBytes = 4 << 20;
constexpr size_t kTextProbeBytes = 512;  // a crash may leave zero bytes further down in a log

const OutputFormat* FormatOf(std::string_view line) {
  for (const OutputFormat* format : {&kNvidiaSmiQuery, &kNvidiaSmiTopology, &kNvidiaSmiNvlink,
                                     &kDcgmMetrics, &kIbstat, &kKernelLog}) {
    if (format->is_own(line)) return format;
  }
  return nullptr;
}

// Splits a text into the outputs of commands, and gives each to its reader.
class PastedOutputs {
 public:
  explicit PastedOutputs(const std::string& file) : nccl_(MakeNcclLogReader(file)) {
    unlabelled_.origin.file = file;
  }

  void ReadLines(std::string_view text) {
    TextLines lines(text);
    for (std::string_view line; lines.Next(line);) Read(CleanLine(line, cleaned_));
  }

  std::vector<NodeSnapshot> Finish() {
    EndOutputs();
    Keep(nccl_->Finish());
    return std::move(snapshots_);
  }

 private:
  // The lines of one host, in which one output follows another.
  struct Stream {
    OutputOrigin origin;
    const OutputFormat* format = nullptr;
    std::unique_ptr<OutputReader> reader;
    size_t lines = 0;
  };

  void Read(std::string_view line) {
    if (IsNcclLogLine(line)) return nccl_->Read(line);
    if (std::optional<Prompt> prompt = ParsePrompt(line)) {
      EndOutputs();
      unlabelled_.origin.host = std::move(prompt->host);
      unlabelled_.origin.command = std::move(prompt->command);
      return;
    }
    Stream& stream = TakeLabel(line);
    if (line.empty()) return;
    if (const OutputFormat* format = FormatOf(line); format != nullptr && format != stream.format) {
      EndOutput(stream);
      stream.format = format;
      stream.reader = format->make_reader(stream.origin);
    }
    if (stream.reader) stream.reader->Read(line);
  }

  // pdsh and clush put "node07: " before each line, and `srun --label` a task's number. A word is
  // taken for such a label once an output has begun behind it.
  Stream& TakeLabel(std::string_view& line) {
    const TextMatch labelled(line, "*:*");
    if (!labelled || !IsName(labelled[0])) return unlabelled_;
    const std::string_view label = labelled[0];
    const std::string_view rest = TrimBlanks(labelled[1]);
    auto stream = labelled_.find(label);
    if (stream == labelled_.end()) {
      const bool is_program = label == "kernel" || label == "NVRM" || label == "nvidia-smi";
      if (is_program || !labelled[1].starts_with(' ') || FormatOf(rest) == nullptr) {
        return unlabelled_;
      }
      stream = labelled_.emplace(label, Stream{unlabelled_.origin}).first;
      stream->second.origin.host = TextMatch(label, "#") ? "" : label;
    }
    line = rest;
    ++stream->second.lines;
    return stream->second;
  }

  void EndOutput(Stream& stream) {
    if (stream.reader) Keep(stream.reader->Finish());
    stream.reader.reset();
    stream.format = nullptr;
  }

  void EndOutputs() {
    EndOutput(unlabelled_);
    for (auto& [label, stream] : labelled_) {
      const size_t first = snapshots_.size();
      EndOutput(stream);
      // Before a line or two, a plain word is more likely a caption, as in "Error: NVRM: ...".
      if (stream.lines > 2 || std::ranges::any_of(label, IsDigit)) continue;
      for (size_t i = first; i < snapshots_.size(); ++i) {
        if (snapshots_[i].node.host == label) snapshots_[i].node.host = unlabelled_.origin.host;
      }
    }
    labelled_.clear();
  }

  void Keep(std::vector<NodeSnapshot> snapshots) {
    std::ranges::move(snapshots, std::back_inserter(snapshots_));
  }

  std::unique_ptr<OutputReader> nccl_;  // its lines may lie among any others
  Stream unlabelled_;
  std::map<std::string, Stream, std::less<>> labelled_;
  std::string cleaned_;
  std::vector<NodeSnapshot> snapshots_;
};

}  // namespace

bool IsNodeFile(std::string_view head) {
  if (head.substr(0, kTextProbeBytes).find('\0') != std::string_view::npos) return false;
  PastedOutputs outputs("");
  outputs.ReadLines(head);
  return !outputs.Finish().empty();
}

std::vector<NodeSnapshot> ReadNodeFile(const std::string& path) {
  InputFile file(path);
  PastedOutputs outputs(path);
  std::string text;
  std::string damage;
  try {
    while (file.Append(text, kChunkBytes) > 0) {
      size_t whole = text.find_last_of("\r\n") + 1;
      if (whole == 0 && text.size() >= kLongestLineBytes) whole = text.size();
      outputs.ReadLines(std::string_view(text).substr(0, whole));
      text.erase(0, whole);
    }
    outputs.ReadLines(text);
  } catch (const InputError& error) {
    damage = error.cause();
  }
  std::vector<NodeSnapshot> snapshots = outputs.Finish();
  if (snapshots.empty()) {
    throw InputError(path,
                     damage.empty() ? "says nothing of a node's GPUs, ports or kernel" : damage);
  }
  if (damage.empty()) return snapshots;
  snapshots.front().notes.push_back(fmt::format("{}: {}; the rest was read.", path, damage));
  for (NodeSnapshot& snapshot : snapshots) snapshot.sample.sees_xids = false;
  return snapshots;
}

}  // namespace laggard
