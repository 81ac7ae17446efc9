#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"

namespace laggard {

// Holds back the alerts of incidents that match all of its fields that are set, until it expires.
struct Silence {
  std::string id;
  std::string job;  // as JobIsSelected reads it
  std::string user;
  std::vector<std::string> hosts;  // all that the incident blames must be among them
  std::optional<FindingKind> kind;
  int64_t expires_ns = 0;

  bool Covers(const Incident& incident, int64_t now_ns) const;
};

// All of these throw std::runtime_error while the store is away.

std::vector<Silence> ActiveSilences(Store& store, int64_t now_ns);

// {"silences": [silence]}, those that have not expired. A silence is {id, job, user, hosts, kind,
// comment, created, expires}; `hosts` is a Slurm host list, and what is not set is null.
std::string ListSilences(Store& store, int64_t now_ns);

// `request` is {job, user, hosts, kind, comment, duration_s}, with `duration_s` and at least one of
// the first four. Returns the silence as JSON. Throws std::invalid_argument, with a message for
// the user, for a bad request.
std::string AddSilence(Store& store, std::string_view request, int64_t now_ns);

// False if there is none of that id.
bool RemoveSilence(Store& store, const std::string& id);

}  // namespace laggard
