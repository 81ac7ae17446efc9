#include "sensors/nvml_query.h"

#include <algorithm>

namespace laggard::sensors {

bool NvmlQuery::Has(Metric metric) const {
  return std::ranges::count(sample_.readings, metric, &Reading::metric) > 0;
}

bool NvmlQuery::Succeeded(nvmlReturn_t result, CheckName check, const char* what) {
  if (result == NVML_SUCCESS) return true;
  is_lost_ |= result == NVML_ERROR_GPU_IS_LOST;
  if (!IsLacking(result))
    SampleBuilder(sample_).AddUnreadable(0, check, nvml_.Describe(result, what));
  return false;
}

void NvmlQuery::AddFields(const std::vector<Field>& fields, const char* what) {
  if (fields.empty()) return;
  std::vector<nvmlFieldValue_t> values(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    values[i].fieldId = fields[i].id;
    values[i].scopeId = fields[i].scope;
  }
  const nvmlReturn_t result =
      nvml_.DeviceGetFieldValues(handle_, static_cast<int>(values.size()), values.data());
  std::optional<int64_t> sum;
  bool is_whole = true;  // a sum that lacks a part would seem to fall, and then to leap
  for (size_t i = 0; i < fields.size(); ++i) {
    const Field& field = fields[i];
    if (result != NVML_SUCCESS) values[i].nvmlReturn = result;
    if (!IsUnknown(values[i].nvmlReturn)) {
      is_whole &= Succeeded(values[i].nvmlReturn, field.check, what);
    }
    if (const auto value = ValueOf(values[i])) sum = sum.value_or(0) + *value * field.scale;
    if (i + 1 < fields.size() && fields[i + 1].metric == field.metric &&
        fields[i + 1].device == field.device) {
      continue;
    }
    if (sum && is_whole) Add(field.metric, *sum, field.device);
    sum.reset();
    is_whole = true;
  }
}

}  // namespace laggard::sensors
