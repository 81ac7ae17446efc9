#pragma once

#include <map>
#include <string>

#include "http/client.h"

namespace laggard {

inline constexpr const char* kDefaultServerUrl = "http://127.0.0.1:7433";

// The API of one `laggard serve`.
class ServerClient {
 public:
  using Query = std::map<std::string, std::string>;  // empty values are left out

  // An empty `url` stands for the first of LAGGARD_SERVER, or else kDefaultServerUrl. The token and
  // the authorities to trust come from the environment.
  explicit ServerClient(const std::string& url);

  // `path` follows "/api/v1/". Each gives the body of the answer, or throws std::runtime_error with
  // a message for the user.
  std::string Get(const std::string& path, Query query = {});
  std::string Post(const std::string& path, const std::string& json);
  std::string Delete(const std::string& path);

  const std::string& origin() const { return origin_; }  // "http://127.0.0.1:7433"

 private:
  std::string Send(const http::Request& request);

  std::string origin_;
  http::Client client_;
};

}  // namespace laggard
