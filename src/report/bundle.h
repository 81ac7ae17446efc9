#pragma once

#include <string>
#include <vector>

#include "base/tar_file.h"
#include "model/job_report.h"
#include "model/reading.h"
#include "report/redactor.h"

namespace laggard {

// Part of what one agent or one pasted file says of a node.
struct BundleSource {
  Node node;
  bool is_peer = false;
  std::vector<NodeSample> samples;
};

// What a vendor needs to act on one finding.
struct Bundle {
  JobReport job;                   // with that finding alone, and the checks of the hosts below
  std::vector<std::string> hosts;  // the suspects
  std::string peer;                // a healthy host; empty if there is none with readings
  std::vector<BundleSource> nodes;
  std::vector<std::string> notes;  // what was left out or could not be read
};

// The files of docs/export.md. With a `redactor`, every text from the input passes through it.
std::vector<TarMember> BundleFiles(const Bundle& bundle, Redactor* redactor);

}  // namespace laggard
