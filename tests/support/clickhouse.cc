#include "support/clickhouse.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <format>
#include <stdexcept>
#include <utility>

#include "support/eventually.h"

namespace laggard::test {
namespace {

constexpr const char* kConfig = R"(<yandex>
<logger><level>warning</level><console>1</console></logger>
<listen_host>127.0.0.1</listen_host><http_port>{}</http_port><tcp_port>{}</tcp_port>
<path>{}/</path><users_config>users.xml</users_config><default_profile>default</default_profile>
<mark_cache_size>67108864</mark_cache_size>
<remote_servers><fleet>
<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>
<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>
</fleet></remote_servers></yandex>)";

// The default of 50 ms for reaching another shard is too short on a busy machine.
constexpr const char* kUsers = R"(<yandex>
<profiles><default><connect_timeout_with_failover_ms>10000</connect_timeout_with_failover_ms>
</default></profiles><quotas><default/></quotas><users>
<default><password/>{0}</default><{1}><password>{2}</password>{0}</{1}>
</users></yandex>)";

constexpr const char* kRights =
    "<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>";

std::string Program() {
  for (const char* path : {"/usr/sbin/clickhouse-server", "/usr/bin/clickhouse-server"}) {
    if (access(path, X_OK) == 0) return path;
  }
  return "";
}

class LoopbackSocket {
 public:
  LoopbackSocket() = default;
  ~LoopbackSocket() { close(socket_); }
  LoopbackSocket(const LoopbackSocket&) = delete;
  LoopbackSocket& operator=(const LoopbackSocket&) = delete;

  int BindFreePort() {
    socklen_t size = sizeof address_;
    if (bind(socket_, address(), size) != 0 || getsockname(socket_, address(), &size) != 0) {
      throw std::runtime_error("no port is free");
    }
    return ntohs(address_.sin_port);
  }

  // All that comes back; nothing if no one listens.
  std::string Exchange(int port, const std::string& request) {
    address_.sin_port = htons(port);
    std::string reply;
    if (connect(socket_, address(), sizeof address_) != 0 ||
        send(socket_, request.data(), request.size(), MSG_NOSIGNAL) < 0) {
      return reply;
    }
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(socket_, buffer.data(), buffer.size())) > 0;) {
      reply.append(buffer.data(), size);
    }
    return reply;
  }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

}  // namespace

bool ClickHouseShards::Installed() { return !Program().empty(); }

ClickHouseShards::ClickHouseShards() {
  {
    std::array<std::array<LoopbackSocket, 2>, kShards> held;
    for (int shard = 0; shard < kShards; ++shard) {
      servers_[shard] = {held[shard][0].BindFreePort(), held[shard][1].BindFreePort()};
    }
  }
  for (int shard = 0; shard < kShards; ++shard) {
    const std::string name = std::to_string(shard);
    folder_.Write(name + "/users.xml", std::format(kUsers, kRights, kUser, kPassword));
    folder_.Write(
        name + "/config.xml",
        std::format(kConfig, servers_[shard].http_port, servers_[shard].tcp_port,
                    (folder_.path() / name).string(), servers_[0].tcp_port, servers_[1].tcp_port));
    Spawn(shard);
  }
  for (int shard = 0; shard < kShards; ++shard) Await(shard);
}

ClickHouseShards::~ClickHouseShards() {
  for (int shard = 0; shard < kShards; ++shard) Kill(shard);
}

std::string ClickHouseShards::Address(const std::string& database) const {
  return std::format("clickhouse://{},{}/{}?cluster=fleet", HostAndPort(0), HostAndPort(1),
                     database);
}

std::string ClickHouseShards::HostAndPort(int shard) const {
  return std::format("127.0.0.1:{}", servers_.at(shard).http_port);
}

void ClickHouseShards::Kill(int shard) {
  const pid_t pid = std::exchange(servers_.at(shard).pid, 0);
  if (pid <= 0) return;
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

void ClickHouseShards::Restart(int shard) {
  Kill(shard);
  Spawn(shard);
  Await(shard);
}

std::string ClickHouseShards::Query(int shard, const std::string& sql) const {
  const std::string reply = LoopbackSocket().Exchange(
      servers_.at(shard).http_port,
      std::format("POST / HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", sql.size(), sql));
  if (!reply.starts_with("HTTP/1.0 200")) throw std::runtime_error("ClickHouse failed: " + reply);
  return reply.substr(reply.find("\r\n\r\n") + 4);
}

void ClickHouseShards::Spawn(int shard) {
  const std::filesystem::path folder = folder_.path() / std::to_string(shard);
  const std::string program = Program();
  const std::string config = "--config-file=" + (folder / "config.xml").string();
  const int log = open((folder / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
        chdir(folder.c_str()) == 0) {
      execl(program.c_str(), program.c_str(), config.c_str(), nullptr);
    }
    _exit(127);
  }
  close(log);
  servers_.at(shard).pid = pid;
}

void ClickHouseShards::Await(int shard) {
  Server& server = servers_.at(shard);
  const auto answers = [&] {
    return LoopbackSocket()
        .Exchange(server.http_port, "GET /ping HTTP/1.0\r\n\r\n")
        .ends_with("Ok.\n");
  };
  const auto has_ended = [&] {
    if (server.pid > 0 && waitpid(server.pid, nullptr, WNOHANG) != 0) server.pid = 0;
    return server.pid <= 0;
  };
  if (Eventually([&] { return has_ended() || answers(); }) && !has_ended()) return;
  throw std::runtime_error("ClickHouse did not start: " +
                           ReadFile(folder_.path() / std::to_string(shard) / "log"));
}

}  // namespace laggard::test
