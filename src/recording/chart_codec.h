#pragma once

#include <string>
#include <string_view>

#include "model/job_charts.h"

namespace laggard::recording {

// Charts as they are stored: tagged fields, so that each release reads what any other wrote.
std::string Encode(const JobCharts& charts);
std::string Encode(const WindowSummary& window);

// These replace their second argument. They throw MalformedBlock, a std::runtime_error.
void Decode(std::string_view bytes, JobCharts& charts);
void Decode(std::string_view bytes, WindowSummary& window);

}  // namespace laggard::recording
