#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "recording/shipment.h"

namespace laggard::test {

// Ships a folder of one job's recordings as far as a test says. It fails the test if a server ever
// lacks what it has acknowledged.
class Feeder {
 public:
  explicit Feeder(const std::filesystem::path& folder);

  // Posts once. Returns true if the server has, or else has acknowledged, that share of the frames
  // of each recording. At 1 they are closed.
  bool Offer(const std::string& url, double share, bool acknowledged = true);

  std::string key() const { return JobKey(job_); }
  int last_status() const { return last_status_; }  // 0 if the server did not answer

 private:
  struct Recording {
    uint64_t id = 0;
    recording::RecordingKind kind = {};
    std::vector<std::string> frames;  // a position's offset counts these
    recording::Standing standing;
  };

  JobIdentity job_;
  std::vector<Recording> recordings_;
  int last_status_ = 0;
};

}  // namespace laggard::test
