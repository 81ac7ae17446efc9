#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "server/agent_orders.h"
#include "server/job_folder.h"
#include "server/job_publisher.h"
#include "server/settings.h"

namespace laggard {

// What all jobs of a server share.
struct FleetParts {
  const FleetSettings& settings;
  std::string server;
  Store& store;
  Outbox& outbox;
};

// One job on its server, from its journal to its verdict. A job that is over holds no analysis,
// and takes it up again from its folder if more of it comes.
class WatchedJob {
 public:
  struct Backlog {
    uint64_t bytes = 0;
    int64_t age_ns = 0;
  };

  WatchedJob(const std::filesystem::path& folder, const FleetParts& fleet);

  recording::Receipt Receive(recording::Shipment shipment, bool has_room);
  void Sync() { intake_->Sync(SteadyNowNs()); }

  // Does a bounded piece of work, and returns true if more is due at once. One thread calls it at
  // a time. After an exception it may be called again.
  bool Step();

  // Null before the first look.
  std::shared_ptr<const JobSnapshot> snapshot() const;
  // Empty while its journal is.
  std::string key() const;
  Backlog backlog() const;
  const AgentOrders& orders() const { return orders_; }
  // Its last verdict is stored, and nothing has been heard of it for that long.
  bool HasRested(int64_t for_ns) const;

 private:
  // It counts once the outbox has written its ticket.
  struct Milestone {
    uint64_t offset = 0;
    uint64_t ticket = 0;
  };

  // Exists from the first news of a job to its last verdict.
  struct Work {
    JournalPlace place;
    std::unique_ptr<LiveAnalysis> analysis;
    SampleShelf shelf;
    JobPublisher publisher;
    uint64_t recovered_end = 0;  // of the journal; no look is taken before
    uint64_t checkpoint_offset = 0;
    std::optional<Milestone> staged;  // a checkpoint
    std::optional<Milestone> concluded;
    std::vector<uint64_t> out_of_touch;
    std::optional<int64_t> held_up_since_ns;
    std::vector<std::string> notes;
    int64_t last_news_ns = 0;
    int64_t next_look_ns = 0;
    int64_t next_checkpoint_ns = 0;
    int64_t stalled_ns = 0;  // when it last could not read the journal
    bool is_recovered = false;
    bool keeps_stored_verdict = false;  // another version analysed the job, which is over
    bool can_advance = true;
    bool has_new_window = false;
    bool is_pausing = false;
  };

  void Resume();
  bool Analyse();
  void Take(std::string_view record);
  void MindAgents(int64_t now_ns);
  void Look(int64_t now_ns);
  void Publish(JobLook look, JobState state);
  std::optional<JobState> Ending(int64_t now_ns) const;
  void Checkpoint(int64_t now_ns);

  const FleetParts& fleet_;
  const JobFolder folder_;
  std::unique_ptr<JobIntake> intake_;
  AgentOrders orders_;
  std::unique_ptr<Work> work_;
  std::atomic<uint64_t> read_offset_ = 0;
  std::atomic<bool> rests_ = false;
  bool is_new_ = false;  // the store cannot know it

  mutable std::mutex mutex_;
  std::shared_ptr<const JobSnapshot> snapshot_;
};

}  // namespace laggard
