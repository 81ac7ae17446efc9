#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/server_client.h"
#include "model/fleet.h"
#include "model/job_report.h"

namespace laggard {

// Each throws std::runtime_error, with a message for the user.

// `query` is that of the API's route of the same name.
std::vector<JobEntry> FetchJobs(ServerClient& server, const ServerClient::Query& query);
std::string FetchJobsJson(ServerClient& server, const ServerClient::Query& query);
std::vector<JobReport> FetchReport(ServerClient& server, const JobIdentity& job,
                                   const ServerClient::Query& query);

// Of each, only the job, kind, summary and advice.
std::vector<Incident> FetchOpenIncidents(ServerClient& server);
std::vector<std::string> FetchTroubles(ServerClient& server);

// Fields that are empty restrict nothing.
struct SilenceTerms {
  std::string job;
  std::string user;
  std::string hosts;  // a Slurm host list
  std::string kind;
  std::string comment;
};

struct ListedSilence {
  std::string id;
  SilenceTerms terms;
  int64_t expires_ns = 0;
};

std::vector<ListedSilence> FetchSilences(ServerClient& server);
ListedSilence PostSilence(ServerClient& server, const SilenceTerms& terms, double duration_s);

}  // namespace laggard
