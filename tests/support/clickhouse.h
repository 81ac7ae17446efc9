#pragma once

#include <sys/types.h>

#include <array>
#include <cstdlib>
#include <string>

#include "support/files.h"

namespace laggard::test {

// Two real ClickHouse servers on loopback, the shards of the cluster "fleet". They take seconds to
// start, so share them among checks, each with a database of its own. They end with this object,
// or with the thread that started them.
class ClickHouseShards {
 public:
  static constexpr int kShards = 2;
  static constexpr const char* kUser = "watcher";  // "default" needs no password
  static constexpr const char* kPassword = "s3cret/p@ss:w0rd";

  static bool Installed();

  ClickHouseShards();  // returns once both answer
  ~ClickHouseShards();
  ClickHouseShards(const ClickHouseShards&) = delete;
  ClickHouseShards& operator=(const ClickHouseShards&) = delete;

  // For OpenStore and --store.
  std::string Address(const std::string& database = "laggard") const;
  std::string HostAndPort(int shard) const;

  void Kill(int shard);     // with SIGKILL
  void Restart(int shard);  // with its data and ports; returns once it answers

  // What that shard answers, as tab-separated lines. Throws if it fails.
  std::string Query(int shard, const std::string& sql) const;

 private:
  struct Server {
    int http_port = 0;
    int tcp_port = 0;
    pid_t pid = 0;
  };

  void Spawn(int shard);
  void Await(int shard);

  TempDir folder_;
  std::array<Server, kShards> servers_;
};

#define REQUIRE_CLICKHOUSE()                                                          \
  if (!::laggard::test::ClickHouseShards::Installed()) {                              \
    if (std::getenv("CI") != nullptr) FAIL() << "clickhouse-server is not installed"; \
    GTEST_SKIP() << "clickhouse-server is not installed";                             \
  }                                                                                   \
  static_assert(true)

}  // namespace laggard::test
