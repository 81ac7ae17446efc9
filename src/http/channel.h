#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "http/server.h"

struct ssl_ctx_st;
struct ssl_st;

namespace laggard::http {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Throws InputError.
TlsContext LoadTlsContext(const std::string& cert_file, const std::string& key_file);

// A server's side of one non-blocking socket, plain or with TLS. Its limits cover all that is
// read or written, so a client gains no time by sending slowly.
class Channel {
 public:
  // `tls` may be null. The socket stays the caller's.
  Channel(int socket, const TlsContext& tls);
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  int socket() const { return socket_; }
  // Limits all that follows, until the next call.
  void Allow(std::chrono::milliseconds time, size_t read_bytes);
  // Waits for something to read. False if nothing will come in time.
  bool Await();
  // Negative at the end, or past a limit.
  ssize_t Read(char* buffer, size_t size);
  void Queue(std::string_view bytes) { outgoing_ += bytes; }
  bool Flush();
  // Discards for a while what still comes: closing on unread bytes would destroy the last reply.
  void Finish();

 private:
  enum class Direction : bool { kIn, kOut };

  // Moves some bytes and returns how many; 0 on failure.
  size_t Move(Direction direction, char* bytes, size_t size);
  bool Wait(Direction direction) const;

  int socket_;
  ssl_st* tls_ = nullptr;
  bool failed_ = false;
  std::chrono::steady_clock::time_point deadline_;
  size_t allowed_bytes_ = 0;
  std::array<char, 4096> buffer_{};
  std::string_view incoming_;  // the unread part of `buffer_`
  std::string outgoing_;
};

// Answers requests until the client leaves, fails or takes too long.
void Converse(Channel& channel, const std::string& peer, const ServerSettings& settings,
              const Handler& handler);

}  // namespace laggard::http
