#include "cli/html_reporting.h"

#include <deque>

#include "views/html_report.h"
#include "views/job_views.h"

namespace laggard {
namespace {

class BorrowedProfiles : public ProfileSource {
 public:
  explicit BorrowedProfiles(ProfileSource& source) : source_(source) { source_.Rewind(); }

  const Process& process() const override { return source_.process(); }
  bool Next(Profile& profile) override { return source_.Next(profile); }
  void Rewind() override { source_.Rewind(); }
  bool costly() const override { return source_.costly(); }

 private:
  ProfileSource& source_;
};

class FileJobData : public JobData {
 public:
  FileJobData(const AnalyzedInputs& inputs, size_t job)
      : inputs_(inputs), job_(job), entry_(EntryOf(inputs.jobs[job])) {}

  const JobEntry& entry() override { return entry_; }
  const JobReport& report() override { return inputs_.jobs[job_]; }
  const JobCharts& charts() override { return inputs_.charts[job_]; }
  std::vector<WindowSummary> Windows(TimeRange /*time*/, size_t /*most*/) override { return {}; }

  std::vector<std::unique_ptr<NodeSource>> Readings(const std::vector<std::string>& /*hosts*/,
                                                    TimeRange /*time*/) override {
    return ReopenReadings(inputs_.reading_files);
  }

  std::vector<std::unique_ptr<ProfileSource>> Profiles(const std::vector<std::string>& /*hosts*/,
                                                       TimeRange /*time*/) override {
    std::vector<std::unique_ptr<ProfileSource>> profiles;
    profiles.reserve(inputs_.profiles.size());
    for (const auto& source : inputs_.profiles)
      profiles.push_back(std::make_unique<BorrowedProfiles>(*source));
    return profiles;
  }

 private:
  const AnalyzedInputs& inputs_;
  size_t job_;
  JobEntry entry_;
};

}  // namespace

std::string HtmlReportOf(const AnalyzedInputs& inputs) {
  std::deque<FileJobData> data;
  std::vector<JobData*> jobs;
  jobs.reserve(inputs.jobs.size());
  for (size_t job = 0; job < inputs.jobs.size(); ++job)
    jobs.push_back(&data.emplace_back(inputs, job));
  return HtmlReport(jobs, inputs.problems);
}

}  // namespace laggard
