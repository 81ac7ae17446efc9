#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "model/reading.h"

namespace laggard {

// One GPU's part of `nvidia-smi -q`. The text and the XML have the same shape under other names.
// A field is known by its name and the last heading above it, because pasting may lose indents.
class NvidiaSmiGpu {
 public:
  explicit NvidiaSmiGpu(std::string pci_address) : pci_address_(std::move(pci_address)) {}

  void AddHeading(std::string_view name);
  void AddField(std::string_view name, std::string_view value);
  void MarkEnd() { ended_ = true; }

  // It began as a whole listing does, and stopped before the end of one.
  bool IsCutOff() const;
  std::optional<int32_t> MinorNumber() const;
  void WriteTo(NodeSample& sample, std::optional<int32_t> index) const;

 private:
  struct Field {
    std::string name;  // as the file spells it
    std::string value;
  };

  // The first of the blank-separated keys that has a value other than N/A.
  const Field* Find(std::string_view keys) const;
  bool Mentions(std::string_view keys) const;
  std::string Text(std::string_view keys) const;
  void WriteReadings(SampleBuilder& builder, uint32_t device) const;
  void WriteGaps(SampleBuilder& builder, uint32_t device) const;

  std::string pci_address_;
  std::string heading_;
  std::string ecc_period_;                            // "volatile" or "aggregate"
  std::map<std::string, Field, std::less<>> fields_;  // by "name" and by "heading/name"
  bool ended_ = false;
};

}  // namespace laggard
