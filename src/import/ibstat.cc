// The output of ibstat.

#include <algorithm>

#include "import/output_reader.h"
#include "import/text_match.h"

namespace laggard {
namespace {

bool IsIbstatLine(std::string_view line) {
  return TextMatch(line, "CA '*'") || TextMatch(line, "CA: '*'") || line.starts_with("ibpanic: ");
}

class IbstatReader : public OutputReader {
 public:
  explicit IbstatReader(OutputOrigin origin) : origin_(std::move(origin)) {
    snapshots_.push_back(NewSnapshot(origin_, "ibstat"));
  }

  void Read(std::string_view line) override {
    if (line.starts_with("ibpanic: ")) {
      AddGap(Excerpt(line));
    } else if (IsIbstatLine(line)) {
      EndAdapter();
      adapter_ = {.name = std::string(TextMatch(line, "*'*'")[1])};
    } else if (const TextMatch port{line, "Port #:"}) {
      adapter_.ports.emplace_back(port[0], Fields{});
    } else if (const TextMatch field{line, "*:*"}; field && IsField(field[0])) {
      Fields& fields = adapter_.ports.empty() ? adapter_.fields : adapter_.ports.back().second;
      fields.emplace(field[0], Excerpt(TrimBlanks(field[1])));
    }
  }

  std::vector<NodeSnapshot> Finish() override {
    EndAdapter();
    return std::move(snapshots_);
  }

 private:
  using Fields = std::map<std::string, std::string>;
  struct Adapter {
    std::string name;
    Fields fields;
    std::vector<std::pair<std::string, Fields>> ports;
  };

  static bool IsField(std::string_view name) {
    return name == "CA type" || name == "Firmware version" || name == "State" ||
           name == "Physical state" || name == "Rate" || name == "Link layer";
  }

  void AddGap(std::string reason) {
    SampleBuilder builder(snapshots_.back().sample);
    builder.AddUnreadable(builder.IndexOf({}), CheckName::kLinks, std::move(reason));
  }

  void EndAdapter() {
    if (adapter_.name.empty()) return;
    if (adapter_.ports.empty()) AddGap("ibstat's output has no port of " + Excerpt(adapter_.name));
    for (auto& [number, fields] : adapter_.ports) AddPort(adapter_.name + ":" + number, fields);
  }

  void AddPort(const std::string& name, Fields& fields) {
    if (!fields.contains("State") || !fields.contains("Rate")) {
      return AddGap("ibstat's output is cut off at " + Excerpt(name));
    }
    const Device device{DeviceKind::kPort, name};
    if (std::ranges::count(snapshots_.back().sample.devices, device) > 0) {
      snapshots_.push_back(NewSnapshot(origin_, "ibstat"));  // another run of the command
    }
    SampleBuilder builder(snapshots_.back().sample);
    const uint32_t port = builder.IndexOf(device);
    builder.Add(port, Property::kModel, adapter_.fields["CA type"]);
    builder.Add(port, Property::kFirmwareVersion, adapter_.fields["Firmware version"]);
    const std::string& physical = fields["Physical state"];
    builder.Add(port, Metric::kLinkUp, fields["State"] == "Active");
    builder.Add(port, Metric::kLinkTraining,
                physical == "Polling" || physical == "PortConfigurationTraining" ||
                    physical == "LinkErrorRecovery");
    // The link layer is a port's last line. Without it, the rate may have lost digits.
    if (const auto layer = fields.find("Link layer"); layer != fields.end()) {
      builder.Add(port, Property::kLinkLayer, layer->second);
      const std::string& rate = fields["Rate"];  // "400", "40 (FDR10)"
      builder.Add(port, Metric::kLinkRateMbps, ParseScaled(rate.substr(0, rate.find(' ')), 1000));
    }
  }

  OutputOrigin origin_;
  Adapter adapter_;
  std::vector<NodeSnapshot> snapshots_;
};

}  // namespace

const OutputFormat kIbstat = {IsIbstatLine, MakeReader<IbstatReader>};

}  // namespace laggard
