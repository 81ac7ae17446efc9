#include "sensors/nvml_links.h"

#include <algorithm>

namespace laggard::sensors {
namespace {

constexpr const char* kWhat = "the NVLinks";
constexpr CheckName kCheck = CheckName::kLinks;
constexpr int64_t kMostLinks = 128;

struct LinkField {
  unsigned id;
  Metric metric;
  int64_t scale = 1;
};

constexpr std::array kCommonFields = {
    LinkField{NVML_FI_DEV_NVLINK_GET_STATE, Metric::kLinkUp},
    LinkField{NVML_FI_DEV_NVLINK_GET_SPEED, Metric::kLinkRateMbps, 8}};

constexpr std::array kFieldsToHopper = {
    LinkField{NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, Metric::kRetransmissions},
    LinkField{NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, Metric::kLinkRecoveries},
    LinkField{NVML_FI_DEV_NVLINK_ERROR_DL_CRC, Metric::kLinkErrors},
    LinkField{NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, Metric::kSentBytes, 1024},
    LinkField{NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, Metric::kReceivedBytes, 1024}};

constexpr std::array kNvlink5Fields = {
    LinkField{NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, Metric::kLinkRecoveries},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS, Metric::kLinkDowns},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, Metric::kLinkErrors},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS, Metric::kLinkErrors},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, Metric::kLinkErrors},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS, Metric::kDiscards},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, Metric::kSentBytes},
    LinkField{NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES, Metric::kReceivedBytes}};

std::optional<int64_t> AskField(NvmlQuery& query, unsigned id, unsigned link) {
  nvmlFieldValue_t field{.fieldId = id, .scopeId = link};
  if (query.nvml().DeviceGetFieldValues(query.handle(), 1, &field) != NVML_SUCCESS) return {};
  return ValueOf(field);
}

// For drivers from before the fields.
void AddErrorCounters(NvmlQuery& query, unsigned link, uint32_t device) {
  constexpr std::array kCounters = {
      std::pair(NVML_NVLINK_ERROR_DL_REPLAY, Metric::kRetransmissions),
      std::pair(NVML_NVLINK_ERROR_DL_RECOVERY, Metric::kLinkRecoveries),
      std::pair(NVML_NVLINK_ERROR_DL_CRC_FLIT, Metric::kLinkErrors)};
  for (const auto& [counter, metric] : kCounters) {
    unsigned long long count = 0;
    const nvmlReturn_t result =
        query.nvml().DeviceGetNvLinkErrorCounter(query.handle(), link, counter, &count);
    if (IsUnknown(result) || !query.Succeeded(result, kCheck, kWhat)) return;
    query.Add(metric, static_cast<int64_t>(count), device);
  }
}

}  // namespace

void NvmlLinks::Find(NvmlQuery& query) {
  const int64_t count =
      std::clamp<int64_t>(AskField(query, NVML_FI_DEV_NVLINK_LINK_COUNT, 0).value_or(0),
                          NVML_NVLINK_MAX_LINKS, kMostLinks);
  std::vector<unsigned> links;
  bool is_nvlink5 = false;
  for (unsigned link = 0; link < count; ++link) {
    nvmlEnableState_t state{};
    const nvmlReturn_t result = query.nvml().DeviceGetNvLinkState(query.handle(), link, &state);
    if (IsUnknown(result)) continue;
    if (!query.Succeeded(result, kCheck, kWhat)) return;
    links.push_back(link);
    is_nvlink5 = is_nvlink5 || AskField(query, kNvlink5Fields[0].id, link).has_value();
  }
  for (uint32_t i = 0; i < links.size(); ++i) {
    const auto add = [&](const auto& table) {
      for (const LinkField& field : table) {
        fields_.push_back({field.id, field.metric, kCheck, field.scale, links[i], i + 1});
      }
    };
    add(kCommonFields);
    is_nvlink5 ? add(kNvlink5Fields) : add(kFieldsToHopper);
  }
  links_ = std::move(links);
}

void NvmlLinks::Read(NvmlQuery& query) {
  if (!links_) Find(query);
  if (!links_) return;
  NodeSample& sample = query.sample();
  for (const unsigned link : *links_) {
    sample.devices.push_back({DeviceKind::kNvlink, std::to_string(link), sample.devices[0].gpu});
  }
  const size_t first_reading = sample.readings.size();
  query.AddFields(fields_, kWhat);
  std::vector<bool> has_state(sample.devices.size());
  std::vector<bool> has_errors(sample.devices.size());
  for (size_t i = first_reading; i < sample.readings.size(); ++i) {
    Reading& reading = sample.readings[i];
    if (reading.metric == Metric::kLinkErrors) has_errors[reading.device] = true;
    if (reading.metric != Metric::kLinkUp) continue;
    has_state[reading.device] = true;
    reading.value = reading.value != NVML_NVLINK_STATE_INACTIVE ? 1 : 0;  // one that sleeps is up
  }
  for (uint32_t device = 1; device <= links_->size(); ++device) {
    const unsigned link = (*links_)[device - 1];
    if (!has_errors[device]) AddErrorCounters(query, link, device);
    if (has_state[device]) continue;
    nvmlEnableState_t state{};
    if (query.Succeeded(query.nvml().DeviceGetNvLinkState(query.handle(), link, &state), kCheck,
                        kWhat)) {
      query.Add(Metric::kLinkUp, state == NVML_FEATURE_ENABLED ? 1 : 0, device);
    }
  }
}

}  // namespace laggard::sensors
