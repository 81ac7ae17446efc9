#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "server/alerts/silences.h"
#include "server/fleet.h"

namespace laggard {

// How far one receiver has been told of one incident. The numbers are stored.
enum class AlertPhase : uint8_t { kUnseen, kOwed, kAlerted, kDone };

// What has been sent, and what is silenced. It answers from memory, and keeps step with the store
// on a thread of its own, so a store that fails or hangs holds no alert back. Thread-safe.
class AlertBook {
 public:
  // An incident that has been over for this long is no longer told.
  static constexpr std::chrono::hours kGiveUpAfter{24};

  AlertBook(Fleet& fleet, std::chrono::milliseconds sync_period);
  ~AlertBook();

  // Waits until the store has been read afresh, has failed, or has taken too long.
  void Refresh();

  AlertPhase PhaseOf(const std::string& receiver, const Incident& incident);
  // A phase never goes back.
  void Advance(const std::string& receiver, const Incident& incident, AlertPhase phase);
  bool IsSilenced(const Incident& incident);
  // Those with a message still owed by this server, as the store has them: after a restart, the
  // fleet may no longer hold them.
  std::vector<Incident> StoredUnfinished();

 private:
  struct Entry {
    AlertPhase phase = AlertPhase::kUnseen;
    int64_t changed_ns = 0;
    std::string server;
    std::string job_key;
  };

  void Run(const std::stop_token& stop);
  void Write();
  void Read();

  Fleet& fleet_;
  const std::string server_;
  const std::chrono::milliseconds sync_period_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, Entry> entries_;  // by "incident/receiver"
  std::set<std::string> unwritten_;
  std::vector<Silence> silences_;
  std::vector<Incident> unfinished_;
  bool sync_wanted_ = true;
  uint64_t syncs_begun_ = 0;
  uint64_t syncs_ended_ = 0;
  std::jthread thread_;
};

}  // namespace laggard
