#include "import/output_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "import/text_match.h"

namespace laggard {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr size_t kExcerptBytes = 240;

}  // namespace

NodeSnapshot NewSnapshot(const OutputOrigin& origin, std::string_view input_kind,
                         std::string_view host) {
  return {.node = {.host = host.empty() ? origin.host : std::string(host),
                   .input_kind = std::string(input_kind),
                   .file = origin.file,
                   .snapshot = true}};
}

void ReadingSums::Add(Metric metric, int64_t value) {
  const auto [known, is_new] = sums_.emplace(metric, value);
  if (is_new) return;
  int64_t& sum = known->second;
  if (metric == Metric::kRemapPending || metric == Metric::kRecoveryAction) {
    sum = std::max(sum, value);
  } else if (__builtin_add_overflow(sum, value, &sum)) {
    sum = kLargest;
  }
}

void ReadingSums::WriteTo(SampleBuilder& builder, uint32_t device) const {
  for (const auto& [metric, sum] : sums_) builder.Add(device, metric, sum);
}

CheckName CheckThatReads(Metric metric) {
  if (metric <= Metric::kPowerBrakeNs) return CheckName::kClocks;
  return metric <= Metric::kRecoveryAction ? CheckName::kGpuHealth : CheckName::kLinks;
}

std::optional<int64_t> ParseScaled(std::string_view text, double factor) {
  if (const auto whole = ParseNumber<int64_t>(text); whole && factor == 1) return whole;
  const std::optional<double> number = ParseNumber<double>(text);
  constexpr double kLimit = 9.2e18;
  if (!number || !std::isfinite(*number) || *number * factor < -kLimit) return std::nullopt;
  return *number * factor > kLimit ? kLargest : std::llround(*number * factor);
}

std::string GpuUuid(std::string_view text) {
  const bool is_uuid = text.starts_with("GPU-") && IsName(text) &&
                       text.find_first_not_of("0-", 4) != std::string_view::npos;
  return is_uuid ? std::string(text) : "";
}

std::string Excerpt(std::string_view text) {
  if (text.size() <= kExcerptBytes) return std::string(text);
  size_t size = kExcerptBytes;
  while (size > 0 && (text[size] & 0xc0) == 0x80) --size;  // not within a character
  return std::string(text.substr(0, size)) + "...";
}

}  // namespace laggard
