#include "mcp/protocol.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "mcp/json_rpc.h"
#include "mcp/tools.h"

namespace laggard::mcp {
namespace {

constexpr size_t kMostInBatch = 32;
constexpr int kCacheMs = 3'600'000;

constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";
constexpr const char* kServerKey = "io.modelcontextprotocol/serverInfo";

std::string TextMember(const Json& object, const char* name) {
  const Json& value = Member(object, name);
  if (value.is_string()) return Clipped(value.get<std::string>(), kMostEchoedBytes);
  throw ProtocolError(ErrorCode::kInvalidParams, fmt::format("`{}` must be a string", name));
}

Json ServerInfo() { return {{"name", "laggard"}, {"version", LAGGARD_VERSION}}; }

Json Introduction() {
  return {{"capabilities", {{"tools", Json::object()}}}, {"instructions", Instructions()}};
}

Json Initialize(const Json& params) {
  const std::string wanted = TextMember(params, "protocolVersion");
  Json result = {{"protocolVersion", HasHandshake(wanted) ? wanted : kHandshakeVersions.front()},
                 {"serverInfo", ServerInfo()}};
  result.update(Introduction());
  return result;
}

Json ListTools(const Json& params) {
  if (!Member(params, "cursor").is_null())
    throw ProtocolError(ErrorCode::kInvalidParams, "unknown cursor: the list has one page");
  Json list = Json::array();
  for (const Tool& tool : Tools()) {
    list.push_back({{"name", tool.name},
                    {"title", tool.title},
                    {"description", tool.description},
                    {"inputSchema", InputSchema(tool.arguments)},
                    {"outputSchema", OutputSchema(tool.answer)},
                    {"annotations",
                     {{"readOnlyHint", true},
                      {"destructiveHint", false},
                      {"idempotentHint", true},
                      {"openWorldHint", false}}}});
  }
  return {{"tools", list}};
}

Json TextContent(const std::string& text) {
  return Json::array({{{"type", "text"}, {"text", text}}});
}

Json CallTool(const Json& params, JobSource& source) {
  const std::string name = TextMember(params, "name");
  const auto tool = std::ranges::find(Tools(), name, &Tool::name);
  if (tool == Tools().end())
    throw ProtocolError(ErrorCode::kInvalidParams, "unknown tool: " + name);
  const Json& arguments = Member(params, "arguments");
  if (!arguments.is_null() && !arguments.is_object())
    throw ProtocolError(ErrorCode::kInvalidParams, "`arguments` must be an object");
  try {
    const Json answer =
        Fit(tool->run(CheckedArguments(arguments, tool->arguments), source), tool->answer);
    return {{"content", TextContent(answer.dump())}, {"structuredContent", answer}};
  } catch (const std::exception& error) {
    return {{"content", TextContent(Clipped(error.what(), kMostErrorBytes))}, {"isError", true}};
  }
}

bool IsStateless(const Json& params) {
  const Json& meta = Member(params, "_meta");
  if (!meta.contains(kVersionKey)) return false;
  const std::string version = TextMember(meta, kVersionKey);
  if (HasHandshake(version)) return false;
  if (version != kStatelessVersion)
    throw ProtocolError(ErrorCode::kUnsupportedVersion, "Unsupported protocol version", version);
  if (!Member(meta, kCapabilitiesKey).is_object())
    throw ProtocolError(ErrorCode::kInvalidParams,
                        fmt::format("`_meta` lacks {}", kCapabilitiesKey));
  return true;
}

Json ResultOf(const std::string& method, const Json& params, JobSource& source) {
  if (!params.is_null() && !params.is_object())
    throw ProtocolError(ErrorCode::kInvalidParams, "`params` must be an object");
  if (method == "initialize") return Initialize(params);
  const bool stateless = IsStateless(params);
  Json result = Json::object();
  if (method == "tools/call") {
    result = CallTool(params, source);
  } else if (method == "tools/list") {
    result = ListTools(params);
  } else if (stateless && method == "server/discover") {
    result = Introduction();
    result["supportedVersions"] = SupportedVersions();
  } else if (stateless || method != "ping") {
    throw ProtocolError(ErrorCode::kUnknownMethod, "unknown method: " + method);
  }
  if (!stateless) return result;
  result["resultType"] = "complete";
  result["_meta"][kServerKey] = ServerInfo();
  if (method != "tools/call") result.update({{"ttlMs", kCacheMs}, {"cacheScope", "public"}});
  return result;
}

// Null if none is due.
Json ReplyToOne(const Json& message, JobSource& source) {
  const bool is_response =
      !message.contains("method") && (message.contains("result") || message.contains("error"));
  if (is_response) return nullptr;
  const Json& id = Member(message, "id");
  if (message.contains("id") && !id.is_string() && !id.is_number_integer())
    return ErrorReply({ErrorCode::kInvalidRequest, "`id` must be a string or an integer"});
  if (Member(message, "jsonrpc") != "2.0" || !Member(message, "method").is_string())
    return ErrorReply({ErrorCode::kInvalidRequest, "not a JSON-RPC 2.0 request"}, id);
  if (id.is_null()) return nullptr;
  try {
    const Json result = ResultOf(TextMember(message, "method"), Member(message, "params"), source);
    return {{"jsonrpc", "2.0"}, {"id", id}, {"result", result}};
  } catch (const ProtocolError& error) {
    return ErrorReply(error, id);
  }
}

// Revision 2025-03-26 alone has batches, and requires them.
Json ReplyToBatch(const Json& batch, JobSource& source) {
  if (batch.empty() || batch.size() > kMostInBatch) {
    throw ProtocolError(ErrorCode::kInvalidRequest,
                        fmt::format("a batch holds from 1 to {} messages", kMostInBatch));
  }
  Json replies;
  for (const Json& message : batch) {
    if (Json reply = ReplyToOne(message, source); !reply.is_null())
      replies.push_back(std::move(reply));
  }
  return replies;
}

}  // namespace

std::optional<std::string> Reply(std::string_view message, JobSource& source) {
  try {
    const Json parsed = Parse(message);
    const Json reply = (parsed.is_array() ? ReplyToBatch : ReplyToOne)(parsed, source);
    return reply.is_null() ? std::nullopt : std::optional(reply.dump());
  } catch (const ProtocolError& error) {
    return ErrorReply(error).dump();
  }
}

}  // namespace laggard::mcp
