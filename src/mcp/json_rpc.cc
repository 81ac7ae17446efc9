#include "mcp/json_rpc.h"

#include <fmt/format.h>

#include <algorithm>

#include "mcp/protocol.h"

namespace laggard::mcp {
namespace {

constexpr int kMostDepth = 32;

}  // namespace

bool HasHandshake(std::string_view version) {
  return std::ranges::count(kHandshakeVersions, version) > 0;
}

Json SupportedVersions() {
  Json versions = kHandshakeVersions;
  versions.insert(versions.begin(), kStatelessVersion);
  return versions;
}

Json ErrorReply(const ProtocolError& error, const Json& id) {
  Json reply = {{"jsonrpc", "2.0"}};
  if (!id.is_null()) reply["id"] = id;
  reply["error"] = {{"code", error.code}, {"message", error.what()}};
  if (error.code == ErrorCode::kUnsupportedVersion) {
    reply["error"]["data"] = {{"supported", SupportedVersions()},
                              {"requested", error.requested_version}};
  }
  return reply;
}

Json Parse(std::string_view text) {
  if (text.size() > kMostMessageBytes) {
    throw ProtocolError(ErrorCode::kInvalidRequest,
                        fmt::format("the message is longer than {} bytes", kMostMessageBytes));
  }
  const auto bound_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth <= kMostDepth) return true;
    throw ProtocolError(ErrorCode::kInvalidRequest,
                        fmt::format("the message is nested deeper than {}", kMostDepth));
  };
  Json message = Json::parse(text, bound_depth, /*allow_exceptions=*/false);
  if (message.is_discarded()) throw ProtocolError(ErrorCode::kParse, "the message is not JSON");
  return message;
}

const Json& Member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

}  // namespace laggard::mcp
