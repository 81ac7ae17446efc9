#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/profile_frames.h"
#include "analysis/profile_tree.h"

namespace laggard {

// A function in which a rank spends more of its time than its peers. Shares are of covered time.
struct CpuExcess {
  Frame function;
  std::optional<Frame> callee;  // the library's or the system's, which takes most of that time
  Activity activity = Activity::kNone;
  bool main_thread = true;
  bool on_one_line = false;  // most of the excess is on the function's `line`
  double share = 0;
  double peers_share = 0;

  double excess() const { return share - peers_share; }
};

// Compares CPU profiles that were read into one tree, with lines apart. Time in which a rank waits
// for others, or in which a thread other than the main one is idle, is never counted.
class CpuComparison {
 public:
  // The tree must not change while this lives.
  explicit CpuComparison(const StackTree& tree);

  // The few functions that take `least_excess` more than on the peers, beyond sampling noise. None
  // contains another's time. The main thread's come first, and then the largest.
  std::vector<CpuExcess> Functions(const StackTimes& late, std::span<const StackTimes* const> peers,
                                   double least_excess) const;

  // The same for one activity, wherever it is called from.
  std::optional<CpuExcess> InActivity(Activity activity, const StackTimes& late,
                                      std::span<const StackTimes* const> peers,
                                      double least_excess) const;

  // The main thread's time in an activity, on all of `ranks`, if enough samples show it.
  std::optional<CpuExcess> Shared(Activity activity,
                                  std::span<const StackTimes* const> ranks) const;

  // What most of the time at the place of `excess` is spent on. Nothing if few samples are there.
  std::optional<Activity> ActivityIn(const CpuExcess& excess, const StackTimes& times) const;

 private:
  // What holds for the stack that ends in a node.
  struct Stack {
    uint32_t depth = 0;
    uint32_t user_node = StackTree::kRoot;      // the deepest in the user's code
    uint32_t activity_node = StackTree::kRoot;  // where its activity begins
    Activity activity = Activity::kNone;
    bool main_thread = false;
    bool waits = false;
    bool overflowed = false;
  };
  class Search;

  // Of the time in a node, that which may make the rank late.
  double WorkNs(uint32_t node, const StackTimes::Own& own, bool main_thread) const;
  double ShareIn(Activity activity, const StackTimes& times) const;
  CpuExcess DescribeActivity(Activity activity, const StackTimes& times) const;
  // How often the rank was sampled; infinite if its time was traced.
  double Samples(const StackTimes& times) const;

  const StackTree& tree_;
  std::vector<FrameTraits> traits_;  // by frame
  std::vector<Stack> stacks_;        // by node
};

}  // namespace laggard
