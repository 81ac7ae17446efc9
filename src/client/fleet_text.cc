#include "client/fleet_text.h"

#include <fmt/format.h>

#include "base/text.h"
#include "base/time.h"
#include "report/labels.h"
#include "report/text_layout.h"

namespace laggard {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kMostNameBytes = 20;

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::string Shortened(const std::string& name) {
  if (name.size() <= kMostNameBytes) return OrDash(name);
  size_t end = kMostNameBytes - 1;
  while (end > 0 && (name[end] & 0xc0) == 0x80) --end;
  return name.substr(0, end) + "…";
}

std::string Times(const std::optional<double>& ratio) {
  return ratio ? fmt::format("{:.2f}x", *ratio) : "-";
}

std::string Verdict(const JobEntry& job) {
  return fmt::format("{}{}{}", job.simulated ? "(simulated) " : "", job.thinned ? "(thinned) " : "",
                     job.headline.empty() ? "Nothing found." : job.headline);
}

// The last column is free text, and is not padded.
std::string Table(Rows rows, size_t text_columns) {
  std::vector<std::string> notes;
  for (auto& row : rows) {
    notes.push_back(Printable(ValidUtf8(row.back())));
    row.pop_back();
  }
  TextLayout layout;
  layout.Table(rows, text_columns);
  std::string text;
  size_t line = 0;
  for (const char c : layout.page()) {
    if (c == '\n') text += "  " + notes[line++];
    text += c;
  }
  return text;
}

}  // namespace

std::string JobTable(std::span<const JobEntry> jobs, bool from_server) {
  Rows rows = {
      {"JOB", "NAME", "USER", "STATE", "RANKS", "HOSTS", "TIME", "STEP", "SLOWDOWN", "VERDICT"}};
  for (const JobEntry& job : jobs) {
    const bool timed = job.start_ns && job.end_ns >= job.start_ns;
    rows.push_back({OrDash(JobKey(job.identity)), Shortened(job.identity.name),
                    OrDash(job.identity.user), std::string(Name(job.state)), FormatCount(job.ranks),
                    FormatCount(job.hosts.size()),
                    timed ? FormatDuration(ToSeconds(*job.end_ns) - ToSeconds(*job.start_ns)) : "-",
                    job.step_p50_s ? FormatDuration(*job.step_p50_s) : "-", Times(job.slowdown),
                    Verdict(job)});
  }
  if (from_server) return Table(std::move(rows), 4);
  for (auto& row : rows) row.erase(row.begin() + 1, row.begin() + 4);
  return Table(std::move(rows), 1);
}

std::string IncidentLines(std::span<const Incident> incidents) {
  TextLayout layout;
  for (const Incident& incident : incidents) {
    const std::string& job = incident.job.id;
    layout.Entry(Name(incident.kind), (job.empty() ? "" : "job " + job + ": ") + incident.summary);
    if (!incident.advice.empty()) layout.Entry("  do", incident.advice.front());
  }
  return layout.page();
}

std::string SilenceTable(std::span<const ListedSilence> silences) {
  Rows rows = {{"ID", "EXPIRES", "JOB", "USER", "HOSTS", "KIND", "COMMENT"}};
  for (const auto& [id, terms, expires_ns] : silences) {
    rows.push_back({id, LocalDateTime(expires_ns), OrDash(terms.job), OrDash(terms.user),
                    OrDash(terms.hosts), OrDash(terms.kind), OrDash(terms.comment)});
  }
  return Table(std::move(rows), 6);
}

}  // namespace laggard
