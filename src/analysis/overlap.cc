#include "analysis/overlap.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "analysis/statistics.h"

namespace laggard {
namespace {

constexpr size_t kMembersSampled = 12;
constexpr size_t kStepsSampled = 40;
constexpr size_t kFewestSamples = 12;
// Choice c awaits the launch c + 1 back, except the last, which awaits nothing.
constexpr size_t kChoices = 5;
constexpr size_t kAwaitsNothing = kChoices - 1;
constexpr double kStampErrorS = 500e-6;
// Scaling is used where it explains this much of the variation.
constexpr double kLeastShareExplained = 0.3;

using ByChoice = std::array<double, kChoices>;

uint32_t AwaitedUnder(size_t choice, uint32_t launch) {
  return choice == kAwaitsNothing || launch <= choice ? kNone : launch - choice - 1;
}

bool Holds(const Role& role, const Launch& launch, Function function) {
  return role.columns[launch.first_column].function == function ||
         role.columns[launch.end_column - 1].function == function;
}

// An AllGather that rides along with another fetches what is needed only later.
bool FollowsPrefetch(const Role& role, const std::vector<Launch>& launches, uint32_t index) {
  return index >= 2 && launches[index - 1].rides_along &&
         Holds(role, launches[index - 1], Function::kAllGather) &&
         Holds(role, launches[index - 2], Function::kAllGather);
}

ByChoice SumOfSizes(const std::vector<ByChoice>& deviations_s) {
  ByChoice sums_s{};
  for (const ByChoice& deviation_s : deviations_s) {
    for (size_t choice = 0; choice < kChoices; ++choice)
      sums_s[choice] += std::abs(deviation_s[choice]);
  }
  return sums_s;
}

// From 1, if all that `rival` adds to the work under `choice` is noise, to -1 for the reverse. A
// pause or a slow spell is in both alike, and so does not count.
double Advantage(const std::vector<ByChoice>& deviations_s, size_t choice, size_t rival) {
  std::vector<double> differences_s;
  differences_s.reserve(deviations_s.size());
  for (const ByChoice& deviation_s : deviations_s)
    differences_s.push_back(std::abs(deviation_s[rival] - deviation_s[choice]));
  const double cap_s = QuantileInPlace(differences_s, 0.95);
  double gain_s = 0;
  double difference_s = 0;
  for (const ByChoice& deviation_s : deviations_s) {
    gain_s +=
        std::clamp(std::abs(deviation_s[rival]) - std::abs(deviation_s[choice]), -cap_s, cap_s);
    difference_s += std::min(cap_s, std::abs(deviation_s[rival] - deviation_s[choice]));
  }
  return difference_s > 0 ? gain_s / difference_s : 0;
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

  struct Choices {
    size_t presumed = 0;
    size_t learned = 0;
  };

  // `likeliest` stands unless the stamps speak against it.
  Choices Choose(std::span<const uint32_t> instances, size_t likeliest) {
    Measure(instances);
    // Finishing after a launch has started rules out being awaited by it.
    const auto possible = [&](size_t choice) {
      return choice == kAwaitsNothing || ends_too_late_[choice] * 10 <= timed_;
    };
    const bool queues = launches_.launches[instances.front()].sometimes_queued;
    size_t presumed = queues ? kAwaitsNothing : likeliest;
    while (!possible(presumed)) ++presumed;
    if (deviations_s_.size() < kFewestSamples) return {presumed, presumed};

    const bool scales = std::ranges::min(SumOfSizes(scaled_deviations_s_)) <
                        (1 - kLeastShareExplained) * std::ranges::min(SumOfSizes(deviations_s_));
    const std::vector<ByChoice>& deviations_s = scales ? scaled_deviations_s_ : deviations_s_;
    const ByChoice variation_s = SumOfSizes(deviations_s);
    size_t best = kAwaitsNothing;
    for (size_t choice = kAwaitsNothing; choice-- > 0;) {
      if (possible(choice) && variation_s[choice] < variation_s[best]) best = choice;
    }
    const double beyond_chance = 0.15 + 1.5 / std::sqrt(deviations_s.size());
    const bool better = best != presumed && Advantage(deviations_s, best, presumed) > beyond_chance;
    return {presumed, better ? best : presumed};
  }

 private:
  struct Sample {
    ByChoice work_s{};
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

  template <typename Field>
  double MedianOf(Field field) {
    values_s_.resize(samples_.size());
    std::ranges::transform(samples_, values_s_.begin(), field);
    return MedianInPlace(values_s_);
  }

  // Uneven batches scale all of a rank's work in a step. The scaled deviations leave that out, or
  // it would favour a choice under which the rank's waits make up for it.
  void AddDeviations() {
    if (samples_.size() < 3) return;
    ByChoice usual_s{};
    for (size_t choice = 0; choice < kChoices; ++choice)
      usual_s[choice] = MedianOf([&](const Sample& sample) { return sample.work_s[choice]; });
    const double usual_earlier_s = MedianOf(&Sample::earlier_work_s);
    for (const Sample& sample : samples_) {
      const double scale = usual_earlier_s > 0 && sample.earlier_work_s > 0
                               ? sample.earlier_work_s / usual_earlier_s
                               : 1;
      ByChoice& plain_s = deviations_s_.emplace_back();
      ByChoice& scaled_s = scaled_deviations_s_.emplace_back();
      for (size_t choice = 0; choice < kChoices; ++choice) {
        plain_s[choice] = sample.work_s[choice] - usual_s[choice];
        scaled_s[choice] = sample.work_s[choice] - usual_s[choice] * scale;
      }
    }
  }

  void Measure(std::span<const uint32_t> instances) {
    timed_ = 0;
    ends_too_late_.fill(0);
    deviations_s_.clear();
    scaled_deviations_s_.clear();
    const size_t stride = (instances.size() + kStepsSampled - 1) / kStepsSampled;
    for (const uint32_t member : members_) {
      const std::vector<LaunchRun>& runs = launches_.runs[member];
      samples_.clear();
      for (size_t i = 0; i < instances.size(); i += stride) {
        const uint32_t launch = instances[i];
        if (!runs[launch].timed()) continue;
        ++timed_;
        for (size_t choice = 0; choice < kChoices; ++choice) {
          const uint32_t awaited = AwaitedUnder(choice, launch);
          // Launches on one communicator cannot overlap, whatever their stamps say.
          if (awaited == kNone || awaited == launches_.launches[launch].serial) continue;
          ends_too_late_[choice] +=
              runs[awaited].end_s > runs[launch].start_s + kStampErrorS ? 1 : 0;
        }
        if (const std::optional<Sample> sample = SampleOf(runs, launch))
          samples_.push_back(*sample);
      }
      AddDeviations();
    }
  }

  const Launches& launches_;
  const std::vector<uint32_t>& members_;
  std::vector<uint32_t> previous_with_work_;
  size_t timed_ = 0;
  std::array<size_t, kChoices> ends_too_late_{};
  std::vector<Sample> samples_;  // of one member
  std::vector<double> values_s_;
  std::vector<ByChoice> deviations_s_;  // each from its member's median
  std::vector<ByChoice> scaled_deviations_s_;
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
  std::erase(instances, std::vector<uint32_t>());
  const auto apply = [&](const std::vector<uint32_t>& slot, size_t choice) {
    for (const uint32_t launch : slot)
      launches.launches[launch].awaited = AwaitedUnder(choice, launch);
  };
  const std::vector<uint32_t> members = SampleMembers(timeline.role, kMembersSampled);
  SlotLearner learner(launches, members);
  std::vector<size_t> presumed;
  size_t awaiting = 0;
  for (const std::vector<uint32_t>& slot : instances) {
    const uint32_t last = slot.back();
    SlotLearner::Choices choices =
        learner.Choose(slot, FollowsPrefetch(timeline.role, launches.launches, last) ? 1 : 0);
    // What a pipeline receives is its next input, unless the next launch can start without it.
    if (choices.presumed == 0 && last > 0 &&
        Holds(timeline.role, launches.launches[last - 1], Function::kRecv))
      choices.learned = 0;
    apply(slot, choices.learned);
    presumed.push_back(choices.presumed);
    awaiting += choices.learned == kAwaitsNothing ? 0 : slot.size();
  }
  // Ranks that awaited nothing in a step would drift apart. If they seem to, it is only that a
  // straggler sets a pace which is steadier than their own work.
  for (size_t i = 0; i < instances.size() && awaiting * 2 < timeline.steps.size(); ++i)
    apply(instances[i], presumed[i]);
}

}  // namespace laggard
