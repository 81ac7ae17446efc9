#include "sensors/pci_path.h"

#include <algorithm>
#include <filesystem>

#include "sensors/kernel_file.h"

namespace laggard::sensors {
namespace {

namespace fs = std::filesystem;

// "16.0 GT/s PCIe", or "8 GT/s" from older kernels.
std::optional<int64_t> ReadGeneration(const std::string& path) {
  constexpr std::array<std::string_view, 7> kRates = {"2", "5", "8", "16", "32", "64", "128"};
  const std::string text = ReadText(path);
  const auto rate = std::ranges::find(kRates, text.substr(0, text.find_first_of(". ")));
  return rate != kRates.end() ? std::optional(rate - kRates.begin() + 1) : std::nullopt;
}

// A virtual function says 0, and a device that does not answer 63 or 255.
std::optional<int64_t> ReadWidth(const std::string& path) {
  const std::optional<int64_t> width = ReadNumber(path);
  return width >= 1 && width <= 32 ? width : std::nullopt;
}

void Lower(std::optional<int64_t>& least, std::optional<int64_t> value) {
  if (value && (!least || value < least)) least = value;
}

}  // namespace

PciPath::PciPath(const std::string& link) {
  std::error_code error;
  fs::path folder = fs::canonical(link, error);
  for (; !error && !CanonicalPciAddress(folder.filename().native()).empty();
       folder = folder.parent_path()) {
    hops_.insert(hops_.begin(), {folder, ReadGeneration(folder / "max_link_speed"),
                                 ReadWidth(folder / "max_link_width")});
  }
  if (hops_.empty()) return;
  root_complex_ = folder;
  if (const auto node = ReadNumber(hops_.back().folder + "/numa_node"); node >= 0)
    numa_node_ = node;
  near_cpus_ = ReadText(hops_.back().folder + "/local_cpulist");
}

PcieLink PciPath::NarrowestOf(size_t hop_count) const {
  PcieLink link;
  for (size_t i = 0; i < hop_count; ++i) {
    const Hop& hop = hops_[i];
    Lower(link.generation, ReadGeneration(hop.folder + "/current_link_speed"));
    Lower(link.width, ReadWidth(hop.folder + "/current_link_width"));
    Lower(link.max_generation, hop.max_generation);
    Lower(link.max_width, hop.max_width);
  }
  return link;
}

PcieLink PciPath::NarrowestAboveOwnLink() const {
  constexpr size_t kEndsOfALink = 2;
  return NarrowestOf(hops_.size() - std::min(hops_.size(), kEndsOfALink));
}

std::optional<int64_t> PciPath::CorrectedErrors() const {
  if (hops_.empty()) return std::nullopt;
  return NumberAfter(ReadText(hops_.back().folder + "/aer_dev_correctable"), "TOTAL_ERR_COR");
}

int PciPath::Nearness(const PciPath& other) const {
  if (hops_.empty() || root_complex_ != other.root_complex_) {
    return numa_node_ && numa_node_ == other.numa_node_ ? 1 : 0;
  }
  const auto parting = std::ranges::mismatch(hops_, other.hops_, {}, &Hop::folder, &Hop::folder);
  return 2 + static_cast<int>(parting.in1 - hops_.begin());
}

}  // namespace laggard::sensors
