#pragma once

#include <map>
#include <string>

namespace laggard::http {

struct Request {
  std::string method = "GET";
  std::string path;                            // percent-encoded, without the query
  std::map<std::string, std::string> query;    // decoded
  std::map<std::string, std::string> headers;  // names in lower case
  std::string body;
  std::string peer;  // the client's address, on a server
};

struct Response {
  int status = 200;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string body;
};

}  // namespace laggard::http
