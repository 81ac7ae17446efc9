// `nvidia-smi -q`, as text and as XML.

#include <fmt/format.h>

#include <utility>

#include "base/text.h"
#include "import/nvidia_smi_fields.h"
#include "import/output_reader.h"
#include "import/text_match.h"

namespace laggard {
namespace {

constexpr std::string_view kNoHandle = "Unable to determine the device handle for ";

bool IsTitle(std::string_view line) {
  return TextMatch(line, "=*NVSMI LOG=*") || line.starts_with("<nvidia_smi_log") ||
         TextMatch(line, "<?xml*<nvidia_smi_log>*");
}

bool IsDriverFailure(std::string_view line) {
  return line.starts_with("NVIDIA-SMI has failed") || line.starts_with("Failed to initialize NVML");
}

// The address in "GPU 00000000:19:00.0" or `<gpu id="00000000:19:00.0">`, or nothing.
std::string GpuHeading(std::string_view line) {
  if (const TextMatch element{line, "<gpu id=\"*\">*"}) return CanonicalPciAddress(element[0]);
  return line.starts_with("GPU ") ? CanonicalPciAddress(TrimBlanks(line.substr(4))) : "";
}

bool IsQueryLine(std::string_view line) {
  return IsTitle(line) || IsDriverFailure(line) || line.starts_with(kNoHandle) ||
         !GpuHeading(line).empty();
}

class QueryReader : public OutputReader {
 public:
  explicit QueryReader(OutputOrigin origin) : origin_(std::move(origin)) {}

  void Read(std::string_view line) override {
    if (IsTitle(line)) EndListing();
    if (line.starts_with('<')) return ReadElements(line);
    if (IsDriverFailure(line) || line.starts_with(kNoHandle)) {
      listing_.failures.push_back(Excerpt(line));
    } else if (std::string address = GpuHeading(line); !address.empty()) {
      listing_.gpus.emplace_back(std::move(address));
    } else if (const TextMatch field{line, "*:*"}) {
      AddField(TrimBlanks(field[0]), TrimBlanks(field[1]));
    } else if (!listing_.gpus.empty()) {
      listing_.gpus.back().AddHeading(line);
    }
  }

  std::vector<NodeSnapshot> Finish() override {
    EndListing();
    return std::move(snapshots_);
  }

 private:
  struct Listing {
    std::string driver;
    std::optional<size_t> attached;
    std::vector<NvidiaSmiGpu> gpus;
    std::vector<std::string> failures;
  };

  // The XML has only headings and fields of plain text. It is read tag by tag, since a pasted copy
  // may lack its beginning or its end.
  void ReadElements(std::string_view text) {
    while (const TextMatch tag{text, "*<*>*"}) {
      const std::string_view name = tag[1];
      const std::string address = GpuHeading(text.substr(tag[0].size()));
      text = tag[2];
      if (const TextMatch field{text, "*<*>*"};
          field && field[1].starts_with('/') && field[1].substr(1) == name) {
        AddField(name, TrimBlanks(field[0]));
        text = field[2];
      } else if (!address.empty()) {
        listing_.gpus.emplace_back(address);
      } else if (!listing_.gpus.empty()) {
        if (name == "/gpu") listing_.gpus.back().MarkEnd();
        if (!name.starts_with('/')) listing_.gpus.back().AddHeading(name);
      }
    }
  }

  void AddField(std::string_view name, std::string_view value) {
    if (!listing_.gpus.empty()) {
      listing_.gpus.back().AddField(name, value);
    } else if (name == "Driver Version" || name == "driver_version") {
      if (IsName(value)) listing_.driver = value;
    } else if (name == "Attached GPUs" || name == "attached_gpus") {
      listing_.attached = ParseNumber<size_t>(value);
    }
  }

  void EndListing() {
    const Listing listing = std::exchange(listing_, {});
    if (listing.gpus.empty() && listing.failures.empty() && !listing.attached) return;
    NodeSnapshot& snapshot = snapshots_.emplace_back(NewSnapshot(origin_, "nvidia-smi -q"));
    SampleBuilder builder(snapshot.sample);
    const uint32_t host = builder.IndexOf({});
    builder.Add(host, Property::kDriverVersion, listing.driver);

    // The output gives no GPU's index. It is the GPU's place only if `-i` left none out.
    const size_t listed = listing.gpus.size();
    const bool cut_off = listed > 0 && listing.gpus.back().IsCutOff();
    for (int32_t place = 0; const NvidiaSmiGpu& gpu : listing.gpus) {
      const bool in_place = listing.attached == listed || (cut_off && gpu.MinorNumber() == place);
      gpu.WriteTo(snapshot.sample, in_place ? std::optional(place) : std::nullopt);
      ++place;
    }

    std::vector<std::string> gaps = listing.failures;
    if (listing.attached > listed) {
      gaps.push_back(fmt::format("nvidia-smi's output shows {} of {}", listed,
                                 Plural(*listing.attached, "GPU")));
    }
    for (const std::string& gap : gaps) {
      for (const CheckName check : {CheckName::kClocks, CheckName::kLinks, CheckName::kGpuHealth}) {
        builder.AddUnreadable(host, check, gap);
      }
    }
    for (const std::string& failure : listing.failures) AddLostGpu(failure, snapshot.sample);
    if (cut_off) snapshot.notes.push_back(origin_.file + ": nvidia-smi's output is cut off.");
  }

  // "... for GPU 0000:3B:00.0: GPU is lost", "for GPU0000:3B:00.0: ..." or "for GPU2: 0000:3B:..."
  static void AddLostGpu(std::string_view failure, NodeSample& sample) {
    if (!failure.starts_with(kNoHandle)) return;
    if (!Contains(failure, "GPU is lost") && !Contains(failure, "Unknown Error")) return;
    Gpu gpu;
    for (std::string_view word : SplitWords(failure.substr(kNoHandle.size()))) {
      if (const TextMatch numbered{word, "GPU#:"}) gpu.index = numbered.NumberAt<int32_t>(0);
      if (word.starts_with("GPU")) word.remove_prefix(3);
      if (word.ends_with(':')) word.remove_suffix(1);
      if (gpu.pci_address.empty()) gpu.pci_address = CanonicalPciAddress(word);
    }
    const Device device = gpu == Gpu{} ? Device{} : Device{.kind = DeviceKind::kGpu, .gpu = gpu};
    sample.events.push_back({.device = SampleBuilder(sample).IndexOf(device),
                             .kind = NodeEventKind::kGpuLost,
                             .fatal = Contains(failure, "GPU is lost"),
                             .text = std::string(failure)});
  }

  OutputOrigin origin_;
  Listing listing_;
  std::vector<NodeSnapshot> snapshots_;
};

}  // namespace

const OutputFormat kNvidiaSmiQuery = {IsQueryLine, MakeReader<QueryReader>};

}  // namespace laggard
