#include <fmt/chrono.h>
#include <fmt/format.h>

#include <chrono>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "base/time.h"
#include "model/reading_names.h"
#include "report/bundle_parts.h"
#include "report/labels.h"

namespace laggard {
namespace {

constexpr std::string_view kKeyColumns = "time_utc,host,role,source,device,pci_address,uuid";

// A spreadsheet would run a cell that begins like a formula.
std::string Cell(std::string_view text) {
  std::string cell = Printable(ValidUtf8(text));
  if (cell.find_first_of("=+-@") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",\"") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

// The tables of one folder.
class Tables {
 public:
  explicit Tables(const TextFilter& shown) : shown_(shown) {}

  void AddColumnsOf(const NodeSample& sample) {
    for (const Reading& reading : sample.readings) {
      const DeviceKind kind = sample.devices[reading.device].kind;
      if (Name(reading.metric).empty() || Name(kind).empty()) continue;  // of a later release
      metrics_[kind].insert(reading.metric);
    }
  }

  void AddRows(const BundleSource& evidence, const NodeSample& sample) {
    const auto key = [&](uint32_t device, std::optional<int64_t> time_ns = {}) {
      return UtcTime(time_ns.value_or(sample.host_ns)) + "," +
             Place(evidence, sample.devices[device]);
    };
    std::map<uint32_t, std::map<Metric, int64_t>> rows;
    for (const auto& [device, metric, value] : sample.readings) rows[device][metric] = value;
    for (const auto& [device, values] : rows) {
      const DeviceKind kind = sample.devices[device].kind;
      if (metrics_.contains(kind)) AddReadings(kind, key(device), values);
    }
    for (const auto& [device, property, text] : sample.labels) {
      AddIfChanged("labels", "property,value", sample.host_ns,
                   fmt::format("{},{}", Place(evidence, sample.devices[device]), Name(property)),
                   text);
    }
    for (const auto& [device, check, reason] : sample.unreadable) {
      AddIfChanged("unreadable", "check,reason", sample.host_ns,
                   fmt::format("{},{}", Place(evidence, sample.devices[device]), Name(check)),
                   reason);
    }
    for (const NodeEvent& event : sample.events) {
      Table("events", "kind,code,fatal,count,text") +=
          fmt::format("{},{},{},{:d},{},{}\n", key(event.device, event.time_ns), Name(event.kind),
                      event.code, event.fatal, event.count, Cell(shown_(event.text)));
    }
  }

  void MoveTo(std::vector<TarMember>& files, std::string_view folder) {
    for (auto& [name, content] : tables_) {
      files.push_back({fmt::format("{}/{}.csv", folder, name), std::move(content)});
    }
  }

 private:
  std::string Place(const BundleSource& evidence, const Device& device) const {
    const Node& node = evidence.node;
    const std::string source =
        node.snapshot ? node.input_kind + " in " + shown_(node.file) : node.input_kind;
    return fmt::format("{},{},{},{},{},{}", Cell(shown_(node.host)),
                       evidence.is_peer ? "peer" : "suspect", Cell(source),
                       Cell(shown_(Describe(device))), Cell(device.gpu.pci_address),
                       Cell(device.gpu.uuid));
  }

  std::string& Table(std::string_view name, std::string_view columns) {
    std::string& table = tables_[name];
    if (table.empty()) table = fmt::format("{},{}\n", kKeyColumns, columns);
    return table;
  }

  void AddReadings(DeviceKind kind, const std::string& key, const std::map<Metric, int64_t>& row) {
    std::string columns;
    std::string cells;
    for (const Metric metric : metrics_[kind]) {
      columns += fmt::format(",{}{}", Name(metric), IsTotal(metric) ? "_total" : "");
      const auto value = row.find(metric);
      cells += value != row.end() ? fmt::format(",{}", value->second) : ",";
    }
    Table(Name(kind), columns.substr(1)) += key + cells + "\n";
  }

  void AddIfChanged(std::string_view table, std::string_view columns, int64_t time_ns,
                    const std::string& key, const std::string& text) {
    if (std::exchange(latest_[key], text) == text) return;
    Table(table, columns) += fmt::format("{},{},{}\n", UtcTime(time_ns), key, Cell(shown_(text)));
  }

  const TextFilter& shown_;
  std::map<DeviceKind, std::set<Metric>> metrics_;
  std::map<std::string_view, std::string> tables_;
  std::map<std::string, std::string> latest_;
};

}  // namespace

std::string UtcTime(int64_t unix_ns) {
  if (unix_ns == 0) return "";
  return fmt::format("{:%FT%TZ}",
                     std::chrono::sys_seconds(std::chrono::seconds(unix_ns / kSecondNs)));
}

std::vector<TarMember> BundleTables(const Bundle& bundle, const TextFilter& shown) {
  std::vector<TarMember> files;
  for (const bool pasted : {false, true}) {
    Tables tables(shown);
    const auto for_each_sample = [&](const auto& visit) {
      for (const BundleSource& evidence : bundle.nodes) {
        if (evidence.node.snapshot != pasted) continue;
        for (const NodeSample& sample : evidence.samples) visit(evidence, sample);
      }
    };
    for_each_sample([&](const auto&, const auto& sample) { tables.AddColumnsOf(sample); });
    for_each_sample(
        [&](const auto& evidence, const auto& sample) { tables.AddRows(evidence, sample); });
    tables.MoveTo(files, pasted ? "pasted" : "readings");
  }
  return files;
}

}  // namespace laggard
