#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <cstdlib>
#include <future>
#include <latch>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/scratch_folder.h"
#include "http/client.h"
#include "http/server.h"
#include "http/url.h"

namespace laggard::http {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

Response Echo(const Request& request) {
  Response response{.headers = request.headers, .body = request.body};
  response.headers.erase("content-length");
  response.headers["x-path"] = request.path;
  for (const auto& [name, value] : request.query) response.headers["x-query-" + name] = value;
  return response;
}

// A client that sends exactly what it is told to.
class RawClient {
 public:
  explicit RawClient(const Server& server) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{AF_INET, htons(server.port()), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(
        connect(socket_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }

  bool Send(std::string_view bytes) const {
    return send(socket_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL) > 0;
  }
  // Empty once the server has closed.
  std::string Receive() const {
    std::string bytes(4096, 0);
    bytes.resize(std::max<ssize_t>(0, recv(socket_.number(), bytes.data(), bytes.size(), 0)));
    return bytes;
  }
  std::string Exchange(std::string_view request) const { return Send(request) ? Receive() : ""; }

 private:
  FileDescriptor socket_;
};

constexpr std::string_view kGet = "GET / HTTP/1.1\r\n\r\n";

TEST(Http, CarriesAnyBytesInPathQueryAndBody) {
  const Server server({}, Echo);
  Client client(server.url() + "/base/?key=1", {.token = "secret"});
  const std::string body = std::string(3 << 20, '\0') + "\r\n\r\n";
  for (int round = 0; round < 2; ++round) {
    Response reply = client.Send({.method = "POST",
                                  .path = "/" + PercentEncoded("a/b c+?"),
                                  .query = {{"q", "x&y=z+ é"}},
                                  .body = body});
    EXPECT_EQ(reply.status, 200);
    EXPECT_TRUE(reply.body == body);
    EXPECT_EQ(reply.headers["x-query-q"], "x&y=z+ é");
    EXPECT_EQ(reply.headers["x-query-key"], "1");
    EXPECT_EQ(reply.headers["authorization"], "Bearer secret");
  }
  const Server paths({}, [](const Request& request) { return Response{.body = request.path}; });
  EXPECT_EQ(Client(paths.url() + "/base/").Send({.path = "/a%2Fb%20"}).body, "/base/a%2Fb%20");
  EXPECT_EQ(PercentDecoded("a%2Fb%zz%4"), "a/b%zz%4");
}

TEST(Http, KeepsMoreConnectionsAliveThanSelectCould) {
  const Server server({.idle_timeout = 10min}, Echo);
  std::vector<std::unique_ptr<RawClient>> clients;
  for (int i = 0; i < 1100; ++i) {
    clients.push_back(std::make_unique<RawClient>(server));
    ASSERT_THAT(clients.back()->Exchange(kGet), StartsWith("HTTP/1.1 200"));
  }
  for (const auto& client : clients) {
    ASSERT_THAT(client->Exchange("POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"),
                StartsWith("HTTP/1.1 200"));
    ASSERT_THAT(client->Exchange(kGet), StartsWith("HTTP/1.1 200"));
  }
}

TEST(Http, ClosesConnectionsOverItsCap) {
  const Server server({.most_connections = 1}, Echo);
  const RawClient first(server);
  EXPECT_THAT(first.Exchange(kGet), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(RawClient(server).Exchange(kGet), "");
}

TEST(Http, RefusesLargeCompressedAndMalformedRequests) {
  const Server server({.most_header_bytes = 200, .most_body_bytes = 4}, Echo);
  const auto post = [&](const std::string& rest) {
    return RawClient(server).Exchange("POST / HTTP/1.1\r\n" + rest);
  };
  EXPECT_THAT(post("Transfer-Encoding: chunked\r\n\r\n4\r\nabcd\r\n0\r\n\r\n"),
              AllOf(StartsWith("HTTP/1.1 200"), testing::EndsWith("abcd")));
  EXPECT_THAT(post("Transfer-Encoding: chunked\r\n\r\n5\r\nabcde\r\n0\r\n\r\n"),
              StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(post("Content-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx"),
              StartsWith("HTTP/1.1 415"));
  EXPECT_THAT(post("Content-Length: one\r\n\r\nx"), StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(post("A: " + std::string(300, 'a') + "\r\n\r\n"),
              AllOf(StartsWith("HTTP/1.1 400"), HasSubstr(R"({"error":)")));
  EXPECT_EQ(Client(server.url()).Send({.method = "PUT", .body = std::string(1 << 20, 'x')}).status,
            413);
}

TEST(Http, DropsAClientThatTrickles) {
  const Server server({.header_timeout = 100ms}, Echo);
  const RawClient slow(server);
  size_t sent = 0;
  for (slow.Send("GET / HTTP/1.1\r\nA: "); sent < 2000 && slow.Send("a"); ++sent) {
    std::this_thread::sleep_for(20ms);
  }
  EXPECT_LT(sent, 2000);
}

TEST(Http, ScreensARequestBeforeItsBodyComes) {
  const Server server({.screen = [](const Request&) { return Response{.status = 401}; }}, Echo);
  EXPECT_THAT(RawClient(server).Exchange("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n"),
              StartsWith("HTTP/1.1 401"));
}

TEST(Http, DoesNotShareAPortAndStopsWithClientsConnected) {
  Server server({}, Echo);
  const std::string address = "127.0.0.1:" + std::to_string(server.port());
  EXPECT_THAT([&] { Server({.listen = address}, Echo); },
              ThrowsMessage<std::runtime_error>(HasSubstr("cannot listen on " + address)));
  Client client(server.url() + "/secret");
  EXPECT_EQ(client.Send({}).status, 200);
  server.Stop();
  EXPECT_THAT([&] { client.Send({}); },
              ThrowsMessage<Unreachable>(AllOf(HasSubstr(address), Not(HasSubstr("secret")))));
}

TEST(Http, InterruptEndsASend) {
  std::latch entered(1);
  std::latch released(1);
  const Server server({}, [&](const Request&) {
    entered.count_down();
    released.wait();
    return Response{};
  });
  Client client(server.url(), {.timeout = 1h});
  auto reply = std::async(std::launch::async, [&] { return client.Send({}); });
  entered.wait();
  client.Interrupt();
  EXPECT_THROW(reply.get(), Unreachable);
  released.count_down();
}

TEST(Http, VerifiesTheCertificateAndItsName) {
  const ScratchFolder folder("laggard-tls");
  const std::string cert = folder.path() / "cert.pem";
  const std::string key = folder.path() / "key.pem";
  const std::string make =
      "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
      "-addext subjectAltName=IP:127.0.0.1 -out " +
      cert + " -keyout " + key + " 2>/dev/null";
  ASSERT_EQ(std::system(make.c_str()), 0);  // NOLINT(bugprone-command-processor)
  const Server server({.tls_cert = cert, .tls_key = key}, Echo);
  const std::string body(1 << 20, 'x');
  Client trusting(server.url(), {.ca_file = cert});
  EXPECT_TRUE(trusting.Send({.method = "POST", .body = body}).body == body);
  EXPECT_EQ(trusting.Send({}).status, 200);
  EXPECT_THAT([&] { Client(server.url()).Send({}); },
              ThrowsMessage<Unreachable>(HasSubstr("not trusted")));
  Client misnamed("https://localhost:" + std::to_string(server.port()), {.ca_file = cert});
  EXPECT_THAT([&] { misnamed.Send({}); }, ThrowsMessage<Unreachable>(HasSubstr("another name")));
  EXPECT_THAT([&] { Server({.tls_cert = key, .tls_key = key}, Echo); },
              ThrowsMessage<InputError>(StartsWith(key)));
}

TEST(Url, ReadsItsPartsAndRefusesWhatIsNone) {
  const Url url = ParseUrl("https://ana:p%40ss@[::1]:8443/a/b?c=d#e");
  EXPECT_EQ(std::tie(url.user, url.password, url.host, url.port, url.path, url.query),
            std::tuple("ana", "p@ss", "::1", 8443, "/a/b", "c=d"));
  for (const char* bad : {"host:80", "ftp://host", "http://", "http://a:99999", "http://a/b c"}) {
    EXPECT_THROW(ParseUrl(bad), std::invalid_argument) << bad;
  }
  EXPECT_TRUE(IsLoopback("127.0.0.2"));
  EXPECT_FALSE(IsLoopback("127.0.0.1.example"));
}

TEST(Url, ChoosesAProxyAsTheEnvironmentSays) {
  setenv("https_proxy", "127.0.0.1:3128", 1);
  setenv("no_proxy", "other, .inside.example", 1);
  EXPECT_EQ(ProxyFor(ParseUrl("https://hooks.example")).value_or(Url{}).port, 3128);
  EXPECT_FALSE(ProxyFor(ParseUrl("https://hooks.inside.example")));
  EXPECT_FALSE(ProxyFor(ParseUrl("https://localhost")));
}

}  // namespace
}  // namespace laggard::http
