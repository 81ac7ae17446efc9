#include "server/watched_job.h"

#include <algorithm>

#include "base/unix_clock.h"

namespace laggard {
namespace {

using recording::RecordingKind;

constexpr size_t kReadBytes = 8 << 20;
constexpr int64_t kLookEveryNs = kSecondNs / 2;
// Looks may take this part of one core's time, and give way to a backlog.
constexpr int64_t kLookShareInverse = 4;
constexpr int64_t kLagWithoutLooksNs = 2 * kSecondNs;
constexpr int64_t kLongestWithoutLookNs = 10 * kSecondNs;
// Beyond this many ranks a window fills in seconds, and a thorough look would double the work.
constexpr size_t kMostRanksLookedThrough = 8192;

constexpr int64_t kOutOfTouchNs = 5 * kSecondNs;
constexpr int64_t kQuietBeforeEndNs = kSecondNs;
constexpr int64_t kQuietWithRanksMissingNs = 15 * kSecondNs;
// While some ranks are awaited, the others' frames pile up: first here, and then on their nodes.
constexpr size_t kQueuedBeforePauseBytes = 256 << 20;
constexpr int64_t kCheckpointRetryNs = 10 * kSecondNs;
constexpr int64_t kCheckpointShareInverse = 20;
constexpr uint64_t kMostJournalPerSetting = 16;
// The last readings and profiles follow a job's end.
constexpr int64_t kWorkKeptNs = 15 * kSecondNs;

}  // namespace

WatchedJob::WatchedJob(const std::filesystem::path& folder, const FleetParts& fleet)
    : fleet_(fleet), folder_(folder) {
  std::optional<JobFolder::Checkpoint> checkpoint = folder_.ReadCheckpoint(false);
  const JournalPlace place = checkpoint ? std::move(checkpoint->place) : JournalPlace();
  intake_ = std::make_unique<JobIntake>(folder, place, SteadyNowNs());
  is_new_ = intake_->durable_end() == 0;
  rests_ = is_new_ || folder_.concluded_at() == intake_->durable_end();
  read_offset_ = rests_ ? intake_->durable_end() : place.offset;
}

recording::Receipt WatchedJob::Receive(recording::Shipment shipment, bool has_room) {
  recording::Receipt receipt;
  orders_.AddTo(receipt, shipment.host, UnixNowNs());
  // The mark goes first, since a restart looks only at the jobs that have none.
  if (rests_ && std::ranges::any_of(shipment.parcels, [](const recording::Parcel& parcel) {
        return parcel.to > parcel.from || parcel.closed;
      }))
    folder_.UnmarkConcluded();
  receipt.standings = intake_->Receive(std::move(shipment), has_room, SteadyNowNs());
  return receipt;
}

void WatchedJob::Resume() {
  folder_.UnmarkConcluded();
  const JobIdentity job = intake_->job();
  const std::string key = JobKey(job);
  auto work =
      std::make_unique<Work>(Work{.shelf = {key, fleet_.outbox},
                                  .publisher = {key, fleet_.server, fleet_.store, fleet_.outbox},
                                  .recovered_end = intake_->durable_end(),
                                  .last_news_ns = SteadyNowNs()});
  try {
    work->publisher.Recall();
  } catch (const std::runtime_error&) {
    // Only a job that came from another server can be in the store and not here.
    if (!is_new_) throw;
  }
  if (std::optional<JobFolder::Checkpoint> checkpoint = folder_.ReadCheckpoint(true)) {
    work->place = std::move(checkpoint->place);
    work->checkpoint_offset = work->place.offset;
    work->analysis = std::move(checkpoint->analysis);
    for (const recording::Parcel& parcel : checkpoint->sample_context) work->shelf.Add(parcel);
    work->shelf.Recall(fleet_.store);
    if (!work->analysis) {
      // Frames mean nothing without the beginning of their segment, so agents send that again.
      work->notes.emplace_back(
          "Another version of the server analysed the job's first part, so this report has only "
          "what the nodes still held. Earlier incidents are kept.");
      work->analysis = std::make_unique<LiveAnalysis>(job.id, fleet_.settings.engine);
      work->place = intake_->ForgetOperations();
      work->keeps_stored_verdict = work->place.AllProcessesHaveLeft();
      if (!work->keeps_stored_verdict) {
        folder_.StageCheckpoint(work->place, work->shelf.Context(), *work->analysis);
        folder_.CommitCheckpoint();
      }
    }
  }
  if (!work->analysis)
    work->analysis = std::make_unique<LiveAnalysis>(job.id, fleet_.settings.engine);
  work->stalled_ns = SteadyNowNs();
  read_offset_ = work->place.offset;
  work_ = std::move(work);
  rests_ = is_new_ = false;
}

void WatchedJob::Take(std::string_view record) {
  recording::Shipment shipment;
  Decode(record, shipment);
  work_->place.Pass(shipment);
  for (const recording::Parcel& parcel : shipment.parcels) {
    if (parcel.kind == RecordingKind::kOperations) {
      work_->analysis->Add(parcel.recording_id, parcel.frames);
      if (parcel.closed) work_->analysis->Close(parcel.recording_id);
      work_->last_news_ns = SteadyNowNs();
    } else {
      for (const Disturbance& disturbance : work_->shelf.Add(parcel))
        work_->analysis->AddDisturbance(disturbance);
    }
  }
}

// The journal is read only when the analysis can go no further, so it holds the backlog.
bool WatchedJob::Analyse() {
  Work& work = *work_;
  const uint64_t end = intake_->durable_end();
  if (!work.can_advance && work.place.offset < end && !fleet_.outbox.full()) {
    const uint64_t offset = intake_->journal().Read(
        work.place.offset, end, kReadBytes, [this](std::string_view record) { Take(record); });
    if (offset == work.place.offset)
      throw std::runtime_error(folder_.path().string() + ": the journal is damaged");
    read_offset_ = work.place.offset = offset;
    work.can_advance = true;
    work.concluded.reset();
  }
  if (!work.can_advance) return false;
  work.can_advance = work.analysis->Advance();
  work.has_new_window |= work.can_advance;
  for (const WindowSummary& window : work.analysis->TakeWindows())
    fleet_.outbox.Post(WindowPiece(JobKey(work.place.job), window));
  return work.can_advance || work.place.offset < end;
}

void WatchedJob::MindAgents(int64_t now_ns) {
  Work& work = *work_;
  LiveAnalysis& analysis = *work.analysis;
  const bool must_pause = analysis.held_up() && analysis.queued_bytes() > kQueuedBeforePauseBytes;
  if (must_pause || work.is_pausing) {
    std::vector<uint64_t> ahead;
    for (const auto& [id, known] : work.place.recordings) {
      if (must_pause &&
          analysis.queued_bytes(id) * work.place.recordings.size() * 2 > kQueuedBeforePauseBytes)
        ahead.push_back(id);
    }
    intake_->Pause(ahead);
    work.is_pausing = must_pause;
  }
  if (!analysis.held_up() || fleet_.outbox.full()) {
    work.held_up_since_ns.reset();
  } else if (!work.held_up_since_ns) {
    work.held_up_since_ns = now_ns;
  } else if (now_ns - *work.held_up_since_ns > fleet_.settings.patience_ns) {
    analysis.StopWaiting();
    work.held_up_since_ns.reset();
    work.can_advance = true;
  }
}

void WatchedJob::Publish(JobLook look, JobState state) {
  Work& work = *work_;
  if (work.keeps_stored_verdict) return;
  std::ranges::copy(work.notes, std::back_inserter(look.report.blind_spots));
  auto snapshot =
      work.publisher.Publish(std::move(look), work.place.job, state,
                             work.place.AllProcessesHaveLeft(), work.place.thinned, work.shelf);
  for (const Incident& incident : work.publisher.opened()) {
    if (incident.open()) orders_.AskForStacks(incident, snapshot->verdict->report, UnixNowNs());
  }
  const std::scoped_lock lock(mutex_);
  snapshot_.swap(snapshot);
}

void WatchedJob::Look(int64_t now_ns) {
  Work& work = *work_;
  const int64_t lag_ns = backlog().age_ns;
  const bool is_behind = lag_ns > kLagWithoutLooksNs;
  work.is_recovered |= work.place.offset >= work.recovered_end && !work.can_advance;
  if (!work.is_recovered || now_ns < work.next_look_ns + (is_behind ? kLongestWithoutLookNs : 0))
    return;
  for (const uint64_t id : work.out_of_touch) work.analysis->SetOutOfTouch(id, false);
  work.out_of_touch = intake_->UnheardSince(now_ns - kOutOfTouchNs);
  std::erase_if(work.out_of_touch,
                [&](uint64_t id) { return !work.place.recordings.contains(id); });
  for (const uint64_t id : work.out_of_touch) work.analysis->SetOutOfTouch(id, true);

  const std::shared_ptr<const JobSnapshot> last = snapshot();
  const size_t ranks = last ? last->entry.ranks : 0;
  // Nothing but a hang can be news until a large job's next window.
  if (ranks > kMostRanksLookedThrough && !work.has_new_window &&
      now_ns < work.next_look_ns + kLongestWithoutLookNs)
    return;
  const bool thorough = work.place.processes() <= kMostRanksLookedThrough;
  // To the analysis it is the time at which its latest data came.
  Publish(work.analysis->Look(UnixNowNs() - lag_ns, thorough), JobState::kRunning);
  work.has_new_window = false;
  work.next_look_ns = now_ns + std::max(kLookEveryNs, (SteadyNowNs() - now_ns) * kLookShareInverse);
}

std::optional<JobState> WatchedJob::Ending(int64_t now_ns) const {
  const Work& work = *work_;
  if (!work.place.AllProcessesHaveLeft()) {
    const bool is_silent = now_ns - intake_->last_heard_ns() > fleet_.settings.patience_ns;
    return is_silent ? std::optional(JobState::kSilent) : std::nullopt;
  }
  // Other nodes' recordings may still be on their way.
  const std::shared_ptr<const JobSnapshot> last = snapshot();
  const bool has_all =
      last && last->entry.ranks >= work.place.processes() &&
      static_cast<int64_t>(last->entry.ranks) >= last->verdict->report.world_size.value_or(0);
  const int64_t quiet_ns = has_all ? kQuietBeforeEndNs : kQuietWithRanksMissingNs;
  return now_ns - work.last_news_ns > quiet_ns ? std::optional(JobState::kEnded) : std::nullopt;
}

// The journal before a checkpoint can go once the store has all that came of it.
void WatchedJob::Checkpoint(int64_t now_ns) {
  Work& work = *work_;
  if (work.keeps_stored_verdict) return;
  if (work.staged) {
    if (!fleet_.outbox.IsWritten(work.staged->ticket)) return;
    const uint64_t offset = std::exchange(work.staged, {})->offset;
    folder_.CommitCheckpoint();
    work.checkpoint_offset = offset;
    intake_->journal().DropBefore(offset);
  }
  const uint64_t bytes = work.place.offset - work.checkpoint_offset;
  if (bytes < fleet_.settings.checkpoint_bytes || now_ns < work.next_checkpoint_ns ||
      bytes < std::min(folder_.checkpoint_bytes(),
                       kMostJournalPerSetting * fleet_.settings.checkpoint_bytes))
    return;
  work.next_checkpoint_ns = now_ns + kCheckpointRetryNs;
  work.shelf.Flush();
  folder_.StageCheckpoint(work.place, work.shelf.Context(), *work.analysis);
  work.staged = {work.place.offset, fleet_.outbox.Ticket()};
  work.next_checkpoint_ns = now_ns + (SteadyNowNs() - now_ns) * kCheckpointShareInverse;
}

bool WatchedJob::Step() {
  if (!work_) {
    if (rests_ && read_offset_ == intake_->durable_end()) return false;
    Resume();
  }
  Work& work = *work_;
  // A backlog that the store caused is no overload.
  if (fleet_.outbox.full()) work.stalled_ns = SteadyNowNs();
  if (std::min(backlog().age_ns, SteadyNowNs() - work.stalled_ns) > fleet_.settings.thin_after_ns)
    orders_.Thin(UnixNowNs());
  bool has_more = false;
  try {
    has_more = Analyse();
  } catch (const std::exception&) {
    work_.reset();  // it may be half changed; the checkpoint and the journal are whole
    throw;
  }
  const int64_t now_ns = SteadyNowNs();
  if (work.concluded) {
    if (now_ns - work.last_news_ns < kWorkKeptNs ||
        !fleet_.outbox.IsWritten(work.concluded->ticket))
      return false;
    folder_.MarkConcluded(work.concluded->offset);
    work_.reset();
    rests_ = true;
    if (intake_->journal().end() != read_offset_) folder_.UnmarkConcluded();
    return false;
  }
  MindAgents(now_ns);
  const bool is_read = !has_more && work.place.offset == intake_->durable_end();
  if (const std::optional<JobState> ending = is_read ? Ending(now_ns) : std::nullopt) {
    work.shelf.Flush();
    Publish(work.analysis->Conclude(), *ending);
    work.concluded = {work.place.offset, fleet_.outbox.Ticket()};
    return false;
  }
  Look(now_ns);
  Checkpoint(SteadyNowNs());
  return has_more;
}

std::string WatchedJob::key() const { return JobKey(intake_->job()); }

std::shared_ptr<const JobSnapshot> WatchedJob::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return snapshot_;
}

WatchedJob::Backlog WatchedJob::backlog() const {
  const uint64_t offset = read_offset_;
  const std::optional<int64_t> since_ns = intake_->DurableSince(offset);
  return {intake_->durable_end() - offset, since_ns ? SteadyNowNs() - *since_ns : 0};
}

bool WatchedJob::HasRested(int64_t for_ns) const {
  return rests_ && read_offset_ == intake_->journal().end() &&
         SteadyNowNs() - intake_->last_heard_ns() > for_ns;
}

}  // namespace laggard
