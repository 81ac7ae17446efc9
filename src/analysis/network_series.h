#pragma once

#include <cstdint>
#include <vector>

namespace laggard {

// What one path sent in one stretch of time.
struct NetworkStretch {
  int64_t start_ns = 0;  // the sender's host clock
  int64_t end_ns = 0;
  double steps = 0;
  double bytes = 0;
  double send_wait_s = 0;

  double seconds_per_byte() const { return send_wait_s / bytes; }
  double step_bytes() const { return bytes / steps; }
  void Join(const NetworkStretch& later);
};

// The history of one path in a few stretches. The neighbours that are most alike are joined first,
// so a change of pace keeps its time however long the job.
class NetworkSeries {
 public:
  // Stretches come in order of time, and have steps, bytes and a wait.
  void Add(const NetworkStretch& stretch);

  const std::vector<NetworkStretch>& stretches() const { return stretches_; }
  // The parts within a period, and outside it. A stretch on its edge is shared by time.
  std::vector<NetworkStretch> Within(int64_t start_ns, int64_t end_ns) const;
  std::vector<NetworkStretch> Outside(int64_t start_ns, int64_t end_ns) const;

  void Keep(auto& archive) { archive(stretches_); }

 private:
  std::vector<NetworkStretch> stretches_;
};

NetworkStretch Total(const std::vector<NetworkStretch>& stretches);
// The send wait of the median byte.
double UsualSecondsPerByte(const std::vector<NetworkStretch>& stretches);

}  // namespace laggard
