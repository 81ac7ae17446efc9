#include "analysis/overlap.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>

namespace laggard {
namespace {

constexpr size_t kMembersSampled = 16;
constexpr size_t kStepsSampled = 48;
constexpr size_t kFewestChanges = 12;
// Choice c awaits the launch c + 1 back, except the last, which awaits nothing.
constexpr size_t kChoices = 5;
constexpr size_t kAwaitsNothing = kChoices - 1;
// With this share of a slot's runs queued, overlap is taken for granted.
constexpr double kQueuedShareOfOverlap = 0.2;
constexpr double kStampErrorS = 500e-6;

uint32_t AwaitedUnder(size_t choice, uint32_t launch) {
  return choice == kAwaitsNothing || launch <= choice ? kNone : launch - choice - 1;
}

// The mean of the smallest four fifths, so that a pause or the onset of a fault does not decide.
double TrimmedMean(std::vector<double>& values) {
  const size_t kept = values.size() * 4 / 5;
  std::nth_element(values.begin(), values.begin() + static_cast<std::ptrdiff_t>(kept),
                   values.end());
  return std::accumulate(values.begin(), values.begin() + static_cast<std::ptrdiff_t>(kept), 0.0) /
         kept;
}

// An AllGather that rides along with another fetches what is needed only later.
bool FollowsPrefetch(const Role& role, const Launches& launches, uint32_t index) {
  const auto gathers = [&](uint32_t i) {
    return role.columns[launches.launches[i].first_column].function == Function::kAllGather;
  };
  return index >= 2 && launches.launches[index - 1].rides_along && gathers(index - 1) &&
         gathers(index - 2);
}

class SlotLearner {
 public:
  SlotLearner(const Launches& launches, const std::vector<uint32_t>& members)
      : launches_(launches), members_(members) {
    uint32_t last = kNone;
    for (uint32_t i = 0; i < launches.size(); ++i) {
      previous_with_work_.push_back(last);
      if (!launches.launches[i].rides_along) last = i;
    }
  }

  // `likeliest` stands unless the stamps speak against it.
  size_t Choose(std::span<const uint32_t> instances, size_t likeliest) {
    Measure(instances);
    // Finishing after a launch has started rules out being awaited by it.
    const auto possible = [&](size_t choice) {
      return choice == kAwaitsNothing || ends_too_late_[choice] * 10 <= timed_;
    };
    size_t usual = queued_ > kQueuedShareOfOverlap * timed_ ? kAwaitsNothing : likeliest;
    while (!possible(usual)) ++usual;
    const size_t samples = changes_s_[0].size();
    if (samples < kFewestChanges) return usual;

    std::array<double, kChoices> variation_s{};
    size_t best = kAwaitsNothing;
    for (size_t choice = kChoices; choice-- > 0;) {
      variation_s[choice] = TrimmedMean(changes_s_[choice]);
      if (scaled_changes_s_[choice].size() >= std::max(kFewestChanges, samples / 2)) {
        variation_s[choice] = std::min(variation_s[choice], TrimmedMean(scaled_changes_s_[choice]));
      }
      if (possible(choice) && variation_s[choice] < 0.95 * variation_s[best]) best = choice;
    }
    const double beyond_chance = 0.9 - 1.5 / std::sqrt(samples);
    return variation_s[best] < beyond_chance * variation_s[usual] ? best : usual;
  }

 private:
  struct Sample {
    std::array<double, kChoices> work_s{};
    double earlier_work_s = 0;  // 0 when unknown
  };

  std::optional<double> WorkS(const std::vector<LaunchRun>& runs, uint32_t launch,
                              uint32_t awaited) const {
    const uint32_t previous = previous_with_work_[launch];
    if (previous == kNone || runs[launch].start != Start::kFree || runs[launch].follows_gap ||
        runs[previous].start != Start::kFree || (awaited != kNone && !runs[awaited].timed())) {
      return std::nullopt;
    }
    return runs[launch].start_s -
           std::max(runs[previous].start_s, awaited == kNone ? 0 : runs[awaited].end_s);
  }

  std::optional<Sample> SampleOf(const std::vector<LaunchRun>& runs, uint32_t launch) const {
    Sample sample;
    for (size_t choice = 0; choice < kChoices; ++choice) {
      const std::optional<double> work_s = WorkS(runs, launch, AwaitedUnder(choice, launch));
      if (!work_s) return std::nullopt;
      sample.work_s[choice] = *work_s;
    }
    uint32_t earlier = previous_with_work_[launch];
    for (int tries = 0; tries < 2 && earlier != kNone;
         ++tries, earlier = previous_with_work_[earlier]) {
      sample.earlier_work_s =
          std::max(sample.earlier_work_s,
                   WorkS(runs, earlier, launches_.launches[earlier].awaited).value_or(0));
    }
    return sample;
  }

  // Uneven batches scale all of a rank's work in a step. The scaled changes leave that out, or it
  // would favour a choice under which the rank's waits make up for it.
  void AddChange(const Sample& before, const Sample& after) {
    for (size_t choice = 0; choice < kChoices; ++choice) {
      changes_s_[choice].push_back(std::abs(after.work_s[choice] - before.work_s[choice]));
      if (before.earlier_work_s <= 0 || after.earlier_work_s <= 0) continue;
      const double expected_s =
          before.work_s[choice] * after.earlier_work_s / before.earlier_work_s;
      scaled_changes_s_[choice].push_back(std::abs(after.work_s[choice] - expected_s));
    }
  }

  void Measure(std::span<const uint32_t> instances) {
    timed_ = queued_ = 0;
    ends_too_late_.fill(0);
    for (auto& changes : changes_s_) changes.clear();
    for (auto& changes : scaled_changes_s_) changes.clear();
    const size_t stride = (instances.size() + kStepsSampled - 1) / kStepsSampled;
    for (const uint32_t member : members_) {
      const std::vector<LaunchRun>& runs = launches_.runs[member];
      std::optional<Sample> before;
      for (size_t i = 0; i < instances.size(); i += stride) {
        const uint32_t launch = instances[i];
        if (!runs[launch].timed()) continue;
        ++timed_;
        queued_ += runs[launch].start == Start::kQueued ? 1 : 0;
        for (size_t choice = 0; choice < kChoices; ++choice) {
          const uint32_t awaited = AwaitedUnder(choice, launch);
          ends_too_late_[choice] +=
              awaited != kNone && runs[awaited].end_s > runs[launch].start_s + kStampErrorS ? 1 : 0;
        }
        const std::optional<Sample> sample = SampleOf(runs, launch);
        if (sample && before) AddChange(*before, *sample);
        if (sample) before = sample;
      }
    }
  }

  const Launches& launches_;
  const std::vector<uint32_t>& members_;
  std::vector<uint32_t> previous_with_work_;
  size_t timed_ = 0;
  size_t queued_ = 0;
  std::array<size_t, kChoices> ends_too_late_{};
  std::array<std::vector<double>, kChoices> changes_s_;
  std::array<std::vector<double>, kChoices> scaled_changes_s_;
};

}  // namespace

void LearnOverlap(const RoleTimeline& timeline, Launches& launches) {
  std::vector<std::vector<uint32_t>> instances(timeline.steps.slot_count);
  for (uint32_t i = 0; i < launches.size(); ++i) {
    Launch& launch = launches.launches[i];
    launch.awaited = AwaitedUnder(0, i);
    if (!launch.rides_along) {
      instances[launch.slot].push_back(i);
    } else if (launch.behind != kNone) {
      launch.awaited = launch.behind;
    }
  }
  const std::vector<uint32_t> members = SampleMembers(timeline.role, kMembersSampled);
  SlotLearner learner(launches, members);
  for (const std::vector<uint32_t>& slot : instances) {
    if (slot.empty()) continue;
    const size_t choice =
        learner.Choose(slot, FollowsPrefetch(timeline.role, launches, slot.back()) ? 1 : 0);
    for (const uint32_t launch : slot)
      launches.launches[launch].awaited = AwaitedUnder(choice, launch);
  }
}

}  // namespace laggard
