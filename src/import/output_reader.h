#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/reading.h"

namespace laggard {

// What the text around a command's output says of it.
struct OutputOrigin {
  std::string file;
  std::string host;     // empty when unknown
  std::string command;  // as typed at a prompt; empty when unknown
};

// Reads the output of one command. Lines come without escape codes and outer blanks, are never
// empty, and may be anything: those that it does not know are passed over.
class OutputReader {
 public:
  virtual ~OutputReader() = default;

  virtual void Read(std::string_view line) = 0;
  // Called once. Empty if the output said nothing of a node.
  virtual std::vector<NodeSnapshot> Finish() = 0;
};

struct OutputFormat {
  bool (*is_own)(std::string_view line);  // true at least for the first line of such output
  std::unique_ptr<OutputReader> (*make_reader)(const OutputOrigin& origin);
};

template <typename Reader>
std::unique_ptr<OutputReader> MakeReader(const OutputOrigin& origin) {
  return std::make_unique<Reader>(origin);
}

extern const OutputFormat kNvidiaSmiQuery;
extern const OutputFormat kNvidiaSmiTopology;
extern const OutputFormat kNvidiaSmiNvlink;
extern const OutputFormat kDcgmMetrics;
extern const OutputFormat kIbstat;
extern const OutputFormat kKernelLog;

// An empty snapshot. `host` goes before the origin's.
NodeSnapshot NewSnapshot(const OutputOrigin& origin, std::string_view input_kind,
                         std::string_view host = {});

// The readings of one device, of which several may come from more than one field.
class ReadingSums {
 public:
  // Counts and bits add up; of flags and recovery actions the largest stays.
  void Add(Metric metric, int64_t value);
  void WriteTo(SampleBuilder& builder, uint32_t device) const;

 private:
  std::map<Metric, int64_t> sums_;
};

// The check that lacks something when this reading cannot be had.
CheckName CheckThatReads(Metric metric);

// A decimal number times `factor`, rounded; the largest integer if it is larger.
std::optional<int64_t> ParseScaled(std::string_view text, double factor = 1);

// `text` if it is the UUID of a GPU, and not one that was masked with zeros.
std::string GpuUuid(std::string_view text);

// The beginning of a text, short enough to quote.
std::string Excerpt(std::string_view text);

}  // namespace laggard
