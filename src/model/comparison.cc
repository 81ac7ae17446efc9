#include "model/comparison.h"

#include <array>

namespace laggard {

std::string_view Name(SpeedBasis basis) {
  constexpr std::array kNames = {"unknown", "step_time", "operation_rate", "replay"};
  return kNames.at(static_cast<size_t>(basis));
}

std::string_view Name(Fate fate) {
  constexpr std::array kNames = {"gone", "new", "staying", "not_judged"};
  return kNames.at(static_cast<size_t>(fate));
}

std::string_view Name(Observation observation) {
  constexpr std::array kNames = {
      "follows_gpu",         "follows_node",      "stays_with_rank", "moves_to_another_node",
      "fine_in_another_run", "gone_without_node", "same_place",      "none"};
  return kNames.at(static_cast<size_t>(observation));
}

std::string_view Name(FollowVerdict verdict) {
  constexpr std::array kNames = {"hardware", "structural", "job", "cleared", "undecided"};
  return kNames.at(static_cast<size_t>(verdict));
}

}  // namespace laggard
