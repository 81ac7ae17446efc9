#include "diagnosis/job_engine.h"

#include <algorithm>
#include <ranges>

namespace laggard {

JobEngine::JobEngine(std::string id, const std::vector<Process>& processes,
                     const EngineOptions& options, TimelineSink* timeline)
    : windows_(std::move(id), options, timeline) {
  for (const Process& process : processes) {
    windows_.AddProcess(process);
    hangs_.AddProcess(process);
    network_.AddProcess(process);
  }
}

void JobEngine::Add(size_t process, const Block& block) {
  windows_.Add(process, block);
  hangs_.Add(process, block);
  network_.Add(process, block);
}

void JobEngine::Advance() {
  const auto satisfied = [this](size_t process) { return OperationsWanted(process) == 0; };
  while (!done_ &&
         std::ranges::all_of(std::views::iota(size_t{0}, windows_.process_count()), satisfied))
    done_ = !windows_.AnalyseNextWindow();
}

JobReport JobEngine::Finish() {
  for (size_t process = 0; process < windows_.process_count(); ++process) Close(process);
  Advance();
  return windows_.Report(hangs_.Findings(std::nullopt), network_);
}

}  // namespace laggard
