#include "server/job_publisher.h"

#include <algorithm>
#include <chrono>

#include "base/time.h"
#include "base/unix_clock.h"
#include "report/json_reader.h"
#include "views/job_views.h"

namespace laggard {
namespace {

// Seeking causes again may take this part of the time.
constexpr int64_t kExplainingShareInverse = 20;
// Views of a larger job see its open pieces only as often as its causes are sought.
constexpr size_t kMostRanksWithFreshSamples = 1024;
constexpr int64_t kPostEveryNs = 5 * kSecondNs;
constexpr int64_t kPostEveryNsPerRank = 2 * kMillisecondNs;
// Of each kind, for a job's last verdict: 34 hours of 8 hosts.
constexpr size_t kMostPiecesExplained = 32768;

}  // namespace

int64_t SteadyNowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

JobPublisher::JobPublisher(std::string key, std::string server, Store& store, Outbox& outbox)
    : key_(std::move(key)), server_(std::move(server)), store_(store), outbox_(outbox) {}

void JobPublisher::Recall() {
  book_ = IncidentBook(store_.Incidents({.job_key = key_}));
  for (const Piece& piece : store_.Pieces({.job_key = key_, .kind = PieceKind::kReport})) {
    for (JobReport& report : ParseJsonReport(piece.bytes)) causes_.Recall(std::move(report));
  }
}

void JobPublisher::Explain(JobLook& look, bool is_over, const SampleShelf& shelf) {
  const int64_t before_ns = SteadyNowNs();
  const bool is_due =
      is_over || before_ns >= next_explanation_ns_ || !causes_.KnowsAll(look.report);
  if (is_due || look.report.ranks.size() <= kMostRanksWithFreshSamples) {
    readings_ = shelf.Latest(PieceKind::kReadings);
    profiles_ = shelf.Latest(PieceKind::kProfiles);
  }
  if (!is_due) return causes_.CarryOver(look);
  if (is_over && shelf.horizon_ns()) {
    std::optional<int64_t> horizon_ns;
    const auto all = [&](PieceKind kind) {
      std::vector<SharedPiece> pieces = outbox_.Waiting(key_, kind);
      const auto stored =
          Shared(store_.Pieces({.job_key = key_, .kind = kind, .most = kMostPiecesExplained}));
      // Retention may have taken the first ones too.
      if (!stored.empty() &&
          (stored.size() == kMostPiecesExplained ||
           stored[0]->start_ns > look.report.start_ns.value_or(0) + 60 * kSecondNs))
        horizon_ns = std::max(horizon_ns.value_or(0), stored[0]->start_ns);
      pieces.insert(pieces.end(), stored.begin(), stored.end());
      return pieces;
    };
    const auto readings = all(PieceKind::kReadings);
    const auto profiles = all(PieceKind::kProfiles);
    causes_.Explain(look, readings, profiles, horizon_ns);
  } else {
    causes_.Explain(look, readings_, profiles_, shelf.horizon_ns());
  }
  next_explanation_ns_ = before_ns + (SteadyNowNs() - before_ns) * kExplainingShareInverse;
}

void JobPublisher::PostGpus(const JobReport& report) {
  if (report.ranks.size() == std::exchange(ranks_posted_, report.ranks.size())) return;
  std::vector<GpuUse> uses;
  uses.reserve(report.ranks.size());
  for (const RankReport& rank : report.ranks) uses.push_back({key_, rank.identity});
  outbox_.Post(uses);
}

std::shared_ptr<const JobSnapshot> JobPublisher::Publish(JobLook look, const JobIdentity& job,
                                                         JobState state, bool has_left,
                                                         bool thinned, const SampleShelf& shelf) {
  const bool is_over = state != JobState::kRunning;
  Explain(look, is_over, shelf);
  if (is_over || has_left) look.ongoing.assign(look.ongoing.size(), false);
  const int64_t now_ns = UnixNowNs();
  const size_t known = book_.incidents().size();
  const bool has_news = book_.Update(job, look.report, look.ongoing, is_over, now_ns);
  opened_.assign(book_.incidents().begin() + static_cast<std::ptrdiff_t>(known),
                 book_.incidents().end());

  JobEntry entry = EntryOf(look.report);
  entry.identity = job;
  entry.state = state;
  entry.server = server_;
  entry.updated_ns = now_ns;
  entry.thinned = thinned;
  entry.open_incidents = std::ranges::count_if(book_.incidents(), &Incident::open);
  const auto verdict = std::make_shared<JobVerdict>(std::move(look.report), std::move(look.charts),
                                                    std::move(look.windows));
  if (is_over || has_news || SteadyNowNs() >= next_post_ns_) {
    next_post_ns_ =
        SteadyNowNs() + kPostEveryNs + kPostEveryNsPerRank * static_cast<int64_t>(entry.ranks);
    PostGpus(verdict->report);
    outbox_.Post(entry, verdict, book_.incidents());
  }
  return std::make_shared<JobSnapshot>(std::move(entry), verdict, book_.incidents(), readings_,
                                       profiles_);
}

}  // namespace laggard
