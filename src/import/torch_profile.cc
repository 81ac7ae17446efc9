#include "import/torch_profile.h"

#include <algorithm>
#include <limits>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/time.h"
#include "import/torch_stacks.h"

namespace laggard {
namespace {

constexpr int64_t kStretchNs = 5 * kMillisecondNs;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// Cuts spans of time into profiles that follow each other without a gap.
class Cutter {
 public:
  Cutter(const TracedStacks& stacks, ProfileKind kind)
      : stacks_(stacks),
        kind_(kind),
        spans_(kind == ProfileKind::kCuda ? stacks.gpu : stacks.cpu),
        now_ns_(spans_.empty() ? 0 : spans_.front().start_ns) {}

  int64_t next_start_ns() const {
    return next_ < spans_.size() || !open_.empty() ? now_ns_ : kNever;
  }

  Profile Take() {
    const int64_t end_ns = StretchEnd();
    for (; next_ < spans_.size() && spans_[next_].start_ns < end_ns; ++next_)
      open_.push_back(spans_[next_]);
    std::map<uint32_t, StackTime> by_node;
    for (const TracedStacks::Span& span : open_) {
      StackTime& time = by_node[span.node];
      time.ns += std::min(span.end_ns, end_ns) - std::max(span.start_ns, now_ns_);
      time.count += kind_ == ProfileKind::kCuda && span.start_ns >= now_ns_ ? 1 : 0;
    }
    std::erase_if(open_, [&](const TracedStacks::Span& span) { return span.end_ns <= end_ns; });

    Profile profile{.kind = kind_, .start_ns = now_ns_, .end_ns = end_ns};
    std::unordered_map<uint32_t, uint32_t> places;
    for (auto& [end, time] : by_node) {
      for (uint32_t node = end; node != TracedStacks::kRoot; node = stacks_.nodes[node].parent) {
        const uint32_t frame = stacks_.nodes[node].frame;
        const auto [place, added] = places.try_emplace(frame, profile.frames.size());
        if (added) profile.frames.push_back(stacks_.frames[frame]);
        time.frames.push_back(place->second);
        time.main_thread = frame == TracedStacks::kMainThreadFrame;
      }
      std::ranges::reverse(time.frames);
      profile.stacks.push_back(std::move(time));
    }
    now_ns_ = end_ns;
    return profile;
  }

 private:
  // A stretch in which nothing begins or ends may be of any length.
  int64_t StretchEnd() const {
    int64_t change_ns = next_ < spans_.size() ? spans_[next_].start_ns : kNever;
    for (const TracedStacks::Span& span : open_) change_ns = std::min(change_ns, span.end_ns);
    return std::max(change_ns, now_ns_ + kStretchNs);
  }

  const TracedStacks& stacks_;
  ProfileKind kind_;
  const std::vector<TracedStacks::Span>& spans_;
  int64_t now_ns_;
  size_t next_ = 0;
  std::vector<TracedStacks::Span> open_;
};

class TraceProfiles : public ProfileSource {
 public:
  explicit TraceProfiles(const RankTrace& trace)
      : process_(trace.process), selection_{trace.path, trace.shares_file, trace.merged_rank} {}

  const Process& process() const override { return process_; }
  bool costly() const override { return true; }

  bool Next(Profile& profile) override {
    if (ended_) return false;
    if (!reading_) {
      try {
        reading_ = std::make_unique<Reading>(ReadTracedStacks(selection_));
      } catch (const InputError& error) {
        profile = {.notes = {error.what()}};
        ended_ = true;
        return true;
      }
    }
    Cutter& cutter = reading_->gpu.next_start_ns() < reading_->cpu.next_start_ns() ? reading_->gpu
                                                                                   : reading_->cpu;
    if (cutter.next_start_ns() == kNever) {
      reading_.reset();
      ended_ = true;
      return false;
    }
    profile = cutter.Take();
    profile.notes = std::exchange(reading_->stacks.notes, {});
    return true;
  }

  void Rewind() override {
    reading_.reset();
    ended_ = false;
  }

 private:
  struct Reading {
    explicit Reading(TracedStacks read) : stacks(std::move(read)) {}

    TracedStacks stacks;
    Cutter cpu{stacks, ProfileKind::kCpu};
    Cutter gpu{stacks, ProfileKind::kCuda};
  };

  Process process_;
  TraceSelection selection_;
  std::unique_ptr<Reading> reading_;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<ProfileSource> OpenTorchProfile(const RankTrace& trace) {
  return std::make_unique<TraceProfiles>(trace);
}

}  // namespace laggard
