#include "mcp/http_transport.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/base64.h"
#include "http/url.h"
#include "mcp/json_rpc.h"
#include "mcp/protocol.h"

namespace laggard::mcp {
namespace {

constexpr const char* kVersionHeader = "mcp-protocol-version";

using Headers = std::map<std::string, std::string>;

// Null if it is not JSON, or is too long or deep; Reply says which.
Json ParsedOrNull(std::string_view message) {
  try {
    return Parse(message);
  } catch (const ProtocolError&) {
    return nullptr;
  }
}

std::string TextOr(const Json& value, const std::string& otherwise = "") {
  return value.is_string() ? value.get<std::string>() : otherwise;
}

// What a request of the stateless revision must repeat in headers. None for any other message.
Headers Mirrored(const Json& message) {
  const Json& params = Member(message, "params");
  const std::string version = TextOr(Member(Member(params, "_meta"), kVersionKey));
  if (version.empty() || HasHandshake(version) || !message.contains("id")) return {};
  Headers headers = {{kVersionHeader, version}, {"mcp-method", TextOr(Member(message, "method"))}};
  if (headers["mcp-method"] == "tools/call") headers["mcp-name"] = TextOr(Member(params, "name"));
  return headers;
}

std::string InBase64Form(std::string_view value) { return "=?base64?" + Base64(value) + "?="; }

void CheckHeaders(const http::Request& request, const Json& message) {
  const Headers mirrored = Mirrored(message);
  for (const auto& [name, value] : mirrored) {
    const std::string_view given = Header(request, name);
    if (given == value || (name == "mcp-name" && given == InBase64Form(value))) continue;
    throw ProtocolError(ErrorCode::kHeaderMismatch,
                        fmt::format("the {} header is missing, or differs from the body", name));
  }
  const std::string version = Clipped(Header(request, kVersionHeader), kMostEchoedBytes);
  if (!mirrored.empty() || version.empty() || HasHandshake(version)) return;
  if (version != kStatelessVersion) {
    throw ProtocolError(ErrorCode::kUnsupportedVersion, "Unsupported protocol version", version);
  }
  if (message.contains("id")) {
    throw ProtocolError(
        ErrorCode::kHeaderMismatch,
        fmt::format("`_meta` does not name the {} header's version", kVersionHeader));
  }
}

int StatusOf(const Json& reply, bool stateless) {
  const Json& code = Member(Member(reply, "error"), "code");
  if (code.is_null()) return 200;
  // To a client of an earlier revision, 404 would say that its session has ended.
  if (code == Json(ErrorCode::kUnknownMethod)) return stateless ? 404 : 200;
  return code == Json(ErrorCode::kInvalidParams) && !stateless ? 200 : 400;
}

http::Response WithJson(int status, std::string body) {
  return {status, {{"content-type", "application/json"}}, std::move(body)};
}

Json IdOf(const Json& message) {
  const Json& id = Member(message, "id");
  return id.is_string() || id.is_number_integer() ? id : Json();
}

}  // namespace

http::Response AnswerPost(const http::Request& request, JobSource& source) {
  const Json message = ParsedOrNull(request.body);
  try {
    CheckHeaders(request, message);
  } catch (const ProtocolError& error) {
    return WithJson(400, ErrorReply(error, IdOf(message)).dump());
  }
  const std::optional<std::string> reply = Reply(request.body, source);
  if (!reply) return {.status = 202};
  return WithJson(StatusOf(Json::parse(*reply), !Mirrored(message).empty()), *reply);
}

std::optional<std::string> Relay(const std::string& message, http::Client& server) {
  const Json parsed = ParsedOrNull(message);
  http::Request request{"POST", "/mcp", {}, Mirrored(parsed), message};
  for (auto& [name, value] : request.headers) {
    const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~'; };
    if (!std::ranges::all_of(value, is_plain)) value = InBase64Form(value);
  }
  request.headers["content-type"] = "application/json";
  request.headers["accept"] = "application/json, text/event-stream";
  std::string failure;
  try {
    const http::Response response = server.Send(request);
    if (response.status == 202) return std::nullopt;
    const Json reply = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
    if (reply.contains("jsonrpc") || reply.is_array()) return reply.dump();
    failure = fmt::format("the server answered {}: {}{}", response.status,
                          TextOr(Member(reply, "error"), "it is not a Laggard server"),
                          response.status == 401 ? "; set LAGGARD_TOKEN" : "");
  } catch (const http::Unreachable& error) {
    failure = error.what();
  }
  if (parsed.is_object() && !(parsed.contains("id") && parsed.contains("method"))) {
    return std::nullopt;
  }
  return ErrorReply({ErrorCode::kInternal, Clipped(failure, kMostErrorBytes)}, IdOf(parsed)).dump();
}

}  // namespace laggard::mcp
