#pragma once

#include <string>
#include <string_view>

#include "model/reading.h"

namespace laggard {

// Lower case, with the unit: "sm_clock_mhz". Empty for a number from a later release.
std::string_view Name(Metric metric);
std::string_view Name(Property property);
std::string_view Name(DeviceKind kind);
std::string_view Name(NodeEventKind kind);

// True for a metric that only rises.
bool IsTotal(Metric metric);

// "GPU 5", or else "GPU 0000:9b:00.0", or else its UUID.
std::string DescribeGpu(const Gpu& gpu);
// "NVLink 14 of GPU 0", "port mlx5_0:1", "process 77 (python)".
std::string Describe(const Device& device);

// Goes by the surest name that both have. Only for GPUs of one host.
bool IsSameGpu(const Gpu& a, const Gpu& b);

}  // namespace laggard
