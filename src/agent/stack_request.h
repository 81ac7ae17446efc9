#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace laggard {

// The file in a run's folder by which its observer asks the agents of all nodes for stacks. It is
// written under a longer name first, so readers of the folder skip all names that begin so.
inline constexpr std::string_view kStackRequestName = ".stack-request";

struct StackRequest {
  enum class Kind : uint8_t {
    kBurst,   // native stacks of `ranks` for a few seconds; all ranks are sampled faster
    kGlance,  // every rank's Python stacks, once
    kHang,    // the same with native stacks
  };
  struct Rank {
    std::string host;
    int64_t pid = 0;  // as in its recording

    bool operator==(const Rank&) const = default;
  };
  static constexpr size_t kMostRanks = 8;

  uint64_t serial = 0;  // an agent acts when it changes
  Kind kind = Kind::kBurst;
  std::vector<Rank> ranks;

  bool operator==(const StackRequest&) const = default;
};

// Replaces the folder's request in one step. Returns false if it cannot.
bool WriteStackRequest(const std::filesystem::path& folder, const StackRequest& request);
void RemoveStackRequest(const std::filesystem::path& folder);

// Gives nothing unless there is a small, plain, well-formed file that belongs to the folder's owner
// or to this user. It may block on the file system.
std::optional<StackRequest> ReadStackRequest(const std::filesystem::path& folder);

// Allows a few events at first and then one now and then, and none soon after another.
class Allowance {
 public:
  Allowance(int at_first, int64_t refill_ns, int64_t least_gap_ns)
      : advance_ns_((at_first - 1) * refill_ns),
        refill_ns_(refill_ns),
        least_gap_ns_(least_gap_ns) {}

  bool Has(int64_t now_ns) const { return now_ns >= next_ns_; }
  // Uses one, if there is one.
  bool Take(int64_t now_ns);

 private:
  int64_t advance_ns_;
  int64_t refill_ns_;
  int64_t least_gap_ns_;
  int64_t full_ns_ = 0;  // when all that were used will have come back
  int64_t next_ns_ = 0;
};

}  // namespace laggard
