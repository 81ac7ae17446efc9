#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "http/message.h"

namespace laggard::http {

// Called by many threads at once. What it throws becomes a 500.
using Handler = std::function<Response(const Request&)>;

struct ServerSettings {
  std::string listen = "127.0.0.1:0";  // port 0 picks a free one
  std::string tls_cert;                // PEM files: both, or neither
  std::string tls_key;
  size_t most_connections = 8192;
  size_t most_header_bytes = 32 << 10;
  size_t most_body_bytes = 16 << 20;
  std::chrono::milliseconds idle_timeout{60'000};      // between two requests
  std::chrono::milliseconds header_timeout{10'000};    // for all of a request's headers
  std::chrono::milliseconds transfer_timeout{60'000};  // for all of a body, either way
  // Sees each request before its body is read, and may answer in the handler's place.
  std::function<std::optional<Response>(const Request&)> screen;
};

// An HTTP/1.1 server with a thread for each connection. It answers once it is constructed.
class Server {
 public:
  // Throws std::invalid_argument for a bad address, InputError for a bad certificate or key, and
  // std::runtime_error if it cannot listen.
  Server(ServerSettings settings, Handler handler);
  ~Server();

  int port() const;
  std::string url() const;  // "http://127.0.0.1:7433"
  // Closes every connection, and waits for the handlers that run.
  void Stop();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace laggard::http
