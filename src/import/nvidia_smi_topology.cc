// `nvidia-smi topo -m`.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "import/output_reader.h"
#include "import/text_match.h"

namespace laggard {
namespace {

// Ways through PCIe, the shortest first. Old drivers say SOC for SYS.
constexpr auto kPaths =
    std::to_array<std::string_view>({"PIX", "PXB", "PHB", "NODE", "SYS", "SOC"});

// The header is underlined, and a copy may keep the code without its escape character.
std::string_view WithoutUnderline(std::string_view line) {
  return line.substr(line.starts_with("[4m") ? 3 : 0);
}

bool IsHeader(std::string_view line) {
  return WithoutUnderline(line).starts_with("GPU0") && Contains(line, "CPU Affinity");
}

class TopologyReader : public OutputReader {
 public:
  explicit TopologyReader(OutputOrigin origin) : origin_(std::move(origin)) {}

  void Read(std::string_view line) override {
    if (IsHeader(line)) {
      EndMatrix();
      line = WithoutUnderline(line);
      matrix_.has_numa = Contains(line, "NUMA Affinity");
      matrix_.columns = Words(line.substr(0, line.find("CPU Affinity")));
    } else if (const TextMatch legend{line, "NIC#: *"}; legend && IsName(legend[1])) {
      std::ranges::replace(matrix_.columns, fmt::format("NIC{}", legend[0]),
                           std::string(legend[1]));
    } else if (const TextMatch row{line, "GPU#*"}; row && row.NumberAt<int32_t>(0)) {
      std::vector<std::string> cells = Words(row[1]);
      if (cells.size() > matrix_.columns.size() && std::ranges::count(cells, "X") == 1) {
        matrix_.rows[*row.NumberAt<int32_t>(0)] = std::move(cells);
      }
    }
  }

  std::vector<NodeSnapshot> Finish() override {
    EndMatrix();
    return std::move(snapshots_);
  }

 private:
  struct Matrix {
    std::vector<std::string> columns;  // GPUs, then adapters
    bool has_numa = false;
    std::map<int32_t, std::vector<std::string>> rows;  // by GPU
  };

  static std::vector<std::string> Words(std::string_view text) {
    const std::vector<std::string_view> words = SplitWords(text);
    return {words.begin(), words.end()};
  }

  // The matrix names adapters, and each of today's has one port. Without a legend none is known.
  static std::string NearPorts(const Matrix& matrix, const std::vector<std::string>& cells) {
    for (const std::string_view path : kPaths) {
      std::vector<std::string> ports;
      for (size_t i = 0; i < matrix.columns.size(); ++i) {
        if (cells[i] != path || TextMatch(matrix.columns[i], "GPU#")) continue;
        if (TextMatch(matrix.columns[i], "NIC#")) return "";
        ports.push_back(matrix.columns[i] + ":1");
      }
      if (!ports.empty()) return fmt::to_string(fmt::join(ports, ","));
    }
    return "";
  }

  void EndMatrix() {
    const Matrix matrix = std::exchange(matrix_, {});
    if (matrix.rows.empty()) return;
    NodeSnapshot& snapshot = snapshots_.emplace_back(NewSnapshot(origin_, "nvidia-smi topo -m"));
    SampleBuilder builder(snapshot.sample);
    const size_t width = matrix.columns.size();
    for (const auto& [index, cells] : matrix.rows) {
      const uint32_t gpu = builder.IndexOf({.kind = DeviceKind::kGpu, .gpu = {.index = index}});
      builder.Add(gpu, Metric::kNvlinkPeers, std::ranges::count_if(cells, [](const auto& cell) {
                    return static_cast<bool>(TextMatch(cell, "NV#"));
                  }));
      builder.Add(gpu, Property::kNearPorts, NearPorts(matrix, cells));
      if (cells[width].find_first_not_of("0123456789,-") == std::string::npos) {
        builder.Add(gpu, Property::kNearCpus, cells[width]);
      }
      if (matrix.has_numa && cells.size() > width + 1) {
        builder.Add(gpu, Metric::kNumaNode, ParseNumber<int64_t>(cells[width + 1]));
      }
    }
    const size_t gpus = std::ranges::count_if(matrix.columns, [](const auto& name) {
      return static_cast<bool>(TextMatch(name, "GPU#"));
    });
    if (matrix.rows.size() < gpus) {
      const std::string gap =
          fmt::format("the topology has whole rows for {} of {} GPUs", matrix.rows.size(), gpus);
      builder.AddUnreadable(builder.IndexOf({}), CheckName::kLinks, gap);
      snapshot.notes.push_back(fmt::format("{}: {}.", origin_.file, gap));
    }
  }

  OutputOrigin origin_;
  Matrix matrix_;
  std::vector<NodeSnapshot> snapshots_;
};

}  // namespace

const OutputFormat kNvidiaSmiTopology = {IsHeader, MakeReader<TopologyReader>};

}  // namespace laggard
