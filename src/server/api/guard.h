#pragma once

#include <optional>
#include <set>
#include <string>

#include "http/message.h"
#include "server/api/rate_limit.h"
#include "server/api/routes.h"
#include "server/api/service.h"
#include "server/api/tokens.h"

namespace laggard::api {

// Decides from its headers who makes a request, and whether they may. Thread-safe.
class Guard {
 public:
  // Throws if the settings would leave the server open to other machines, or are bad.
  explicit Guard(const ServiceSettings& settings);

  // Throws Refusal unless the caller may use `route`, and counts the request against its rate.
  void Admit(const http::Request& request, const Route& route);
  // Without a tokens file everyone is an admin.
  std::optional<Caller> Identify(const http::Request& request) const;

 private:
  void CheckHostAndOrigin(const http::Request& request) const;

  std::optional<Tokens> tokens_;
  std::set<std::string> allowed_hosts_;  // those that were given
  std::set<std::string> own_names_;
  RateLimit agents_rate_;
  RateLimit readers_rate_;
};

}  // namespace laggard::api
