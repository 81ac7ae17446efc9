#include <sys/resource.h>

#include <system_error>

#include "recording/writer.h"
#include "sim/job_model.h"
#include "sim/recorder.h"

namespace laggard::sim {
namespace {

// Each rank's writer keeps a file open.
void AllowAllOpenFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

uint64_t WriteRecordings(const JobSpec& spec, const std::string& folder) {
  AllowAllOpenFiles();
  JobRecorder recorder(spec);
  std::vector<std::unique_ptr<RecordingWriter>> writers(spec.ranks);
  uint64_t operations = 0;
  const JobRecorder::Sink write = [&](int rank, const Block& block) {
    if (!writers[rank]) {
      writers[rank] = std::make_unique<RecordingWriter>(folder, ProcessOf(spec, rank));
    }
    if (const std::error_code error = writers[rank]->Write(block)) {
      throw std::system_error(error, folder);
    }
    operations += block.operations.size();
  };
  while (recorder.Advance(write)) {
  }
  return operations;
}

}  // namespace laggard::sim
