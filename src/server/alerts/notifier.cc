#include "server/alerts/notifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "base/hash.h"
#include "base/parse_number.h"
#include "base/text.h"
#include "base/unix_clock.h"
#include "http/client.h"
#include "server/alerts/alert_book.h"
#include "server/alerts/messages.h"

namespace laggard {
namespace {

using Clock = std::chrono::steady_clock;
using ComposeMessage = std::string (*)(AlertEvent, const Incident&, const std::string&);

constexpr int kPeriodsBetweenSyncs = 20;
constexpr int kMostDoublings = 7;  // of the period, between retries
constexpr int kLongestRetryAfterSeconds = 600;
constexpr int64_t kGiveUpAfterNs = std::chrono::nanoseconds(AlertBook::kGiveUpAfter).count();

http::Client ClientFor(const std::string& url, const std::string& label) try {
  return http::Client(url);
} catch (const std::invalid_argument&) {
  throw std::invalid_argument(label + ": expected an http:// or https:// URL");
}

}  // namespace

// One URL, with a thread of its own, so that it can delay no other.
class Notifier::Receiver {
 public:
  Receiver(Fleet& fleet, AlertBook& book, const NotifierSettings& settings, std::string label,
           const std::string& url, ComposeMessage compose)
      : fleet_(fleet),
        book_(book),
        public_url_(settings.public_url),
        period_(settings.period),
        label_(std::move(label)),
        key_(fmt::format("{:016x}", HashText(url, compose == SlackMessage ? 1 : 0))),
        compose_(compose),
        client_(ClientFor(url, label_)) {}

  void Start() {
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }

  void RequestStop() { thread_.request_stop(); }

 private:
  // An incident of which something is still to be told.
  struct Delivery {
    Incident incident;
    int failures = 0;
    Clock::time_point next_try;
  };

  void Run(const std::stop_token& stop) {
    const std::stop_callback interrupt(stop, [this] { client_.Interrupt(); });
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    book_.Refresh();
    while (!stop.stop_requested()) {
      try {
        Collect();
        Deliver(stop);
      } catch (const std::exception& error) {
        Log(error.what());
      }
      stopped.wait_for(lock, stop, period_, [] { return false; });
    }
  }

  void Collect() {
    std::vector<Incident> incidents = book_.StoredUnfinished();
    std::ranges::move(fleet_.OwnIncidents(), std::back_inserter(incidents));
    for (Incident& incident : incidents) {
      const AlertPhase phase = book_.PhaseOf(key_, incident);
      // A new receiver is not told of the past.
      const bool past = phase == AlertPhase::kUnseen && !incident.open() &&
                        *incident.resolved_ns < std::max(started_ns_, UnixNowNs() - kGiveUpAfterNs);
      if (past || phase == AlertPhase::kDone) continue;
      book_.Advance(key_, incident, AlertPhase::kOwed);
      Delivery& delivery = deliveries_[incident.id];
      // The store's copy may be older than the last that the fleet held.
      if (delivery.incident.open() || !incident.open()) delivery.incident = std::move(incident);
    }
    std::erase_if(deliveries_, [&](const auto& named) {
      return book_.PhaseOf(key_, named.second.incident) == AlertPhase::kDone;
    });
  }

  bool IsDue(const Delivery& delivery) {
    if (Clock::now() < std::max(delivery.next_try, paused_until_)) return false;
    const Incident& incident = delivery.incident;
    return !incident.open() ||
           (book_.PhaseOf(key_, incident) == AlertPhase::kOwed && !book_.IsSilenced(incident));
  }

  void Deliver(const std::stop_token& stop) {
    std::vector<Delivery*> due;
    for (auto& [id, delivery] : deliveries_) {
      if (IsDue(delivery)) due.push_back(&delivery);
    }
    if (due.empty()) return;
    book_.Refresh();
    std::ranges::sort(due, {}, [](const Delivery* delivery) {
      return std::pair(delivery->failures, delivery->incident.opened_ns);
    });
    for (Delivery* delivery : due) {
      if (!stop.stop_requested() && IsDue(*delivery)) Tell(*delivery);
    }
  }

  void Tell(Delivery& delivery) {
    const Incident& incident = delivery.incident;
    if (!incident.open() && *incident.resolved_ns < UnixNowNs() - kGiveUpAfterNs) {
      Log(fmt::format("gave up on incident {} of job {}", incident.id, incident.job.id));
      book_.Advance(key_, incident, AlertPhase::kDone);
    }
    if (book_.PhaseOf(key_, incident) == AlertPhase::kOwed) {
      if (book_.IsSilenced(incident)) {
        if (!incident.open()) book_.Advance(key_, incident, AlertPhase::kDone);
      } else if (Post(AlertEvent::kOpened, delivery)) {
        book_.Advance(key_, incident, AlertPhase::kAlerted);
      }
    }
    if (!incident.open() && book_.PhaseOf(key_, incident) == AlertPhase::kAlerted &&
        Post(ResolveOf(incident), delivery)) {
      book_.Advance(key_, incident, AlertPhase::kDone);
    }
  }

  // A job that is out of sight must not pass for one that is well.
  AlertEvent ResolveOf(const Incident& incident) {
    if (incident.finding_id == 0) return AlertEvent::kWithdrawn;
    for (const JobEntry& job : fleet_.OwnJobs()) {
      if (JobKey(job.identity) != JobKey(incident.job)) continue;
      if (job.state == JobState::kRunning) return AlertEvent::kOver;
      if (job.state == JobState::kSilent) return AlertEvent::kJobSilent;
    }
    return AlertEvent::kJobEnded;
  }

  bool Post(AlertEvent event, Delivery& delivery) {
    const std::string failure = Send(compose_(event, delivery.incident, public_url_));
    if (failure.empty()) {
      delivery.failures = 0;
      return true;
    }
    if (delivery.failures == 0) {
      Log(fmt::format("{}; the alert on job {} will be tried again", failure,
                      delivery.incident.job.id));
    }
    delivery.next_try =
        Clock::now() + period_ * (1 << std::min(delivery.failures++, kMostDoublings));
    return false;
  }

  // Gives why it failed, or nothing. A reply's body may echo the URL, so it is never shown.
  std::string Send(std::string body) try {
    http::Response reply = client_.Send({.method = "POST",
                                         .headers = {{"content-type", "application/json"}},
                                         .body = std::move(body)});
    if (reply.status / 100 == 2) return "";
    if (const auto seconds = ParseNumber<int>(reply.headers["retry-after"])) {
      paused_until_ =
          Clock::now() + std::chrono::seconds(std::min(*seconds, kLongestRetryAfterSeconds));
    }
    return fmt::format("it answered with status {}", reply.status);
  } catch (const http::Unreachable& error) {
    return error.what();
  }

  void Log(std::string_view text) const {
    std::cerr << fmt::format("laggard: {}: {}\n", label_, Printable(text));
  }

  Fleet& fleet_;
  AlertBook& book_;
  const std::string public_url_;
  const std::chrono::milliseconds period_;
  const std::string label_;  // for people
  const std::string key_;    // in the store, which must not hold the URL
  const ComposeMessage compose_;
  const int64_t started_ns_ = UnixNowNs();
  http::Client client_;
  std::map<std::string, Delivery> deliveries_;  // by incident
  Clock::time_point paused_until_;
  std::jthread thread_;
};

Notifier::Notifier(Fleet& fleet, const NotifierSettings& settings) {
  if (settings.webhooks.empty() && settings.slack_webhooks.empty()) return;
  book_ = std::make_unique<AlertBook>(fleet, kPeriodsBetweenSyncs * settings.period);
  const auto add = [&](const std::vector<std::string>& urls, std::string_view noun,
                       ComposeMessage compose) {
    std::set<std::string> seen;
    for (size_t i = 0; i < urls.size(); ++i) {
      if (!seen.insert(urls[i]).second) continue;
      receivers_.push_back(std::make_unique<Receiver>(
          fleet, *book_, settings, fmt::format("{} {}", noun, i + 1), urls[i], compose));
    }
  };
  add(settings.webhooks, "webhook", WebhookMessage);
  add(settings.slack_webhooks, "Slack webhook", SlackMessage);
  for (const auto& receiver : receivers_) receiver->Start();
}

Notifier::~Notifier() {
  for (const auto& receiver : receivers_) receiver->RequestStop();
}

}  // namespace laggard
