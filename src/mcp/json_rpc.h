#pragma once

// The revisions, errors and parsing that the protocol and its transports share.

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

#include "mcp/shape.h"

namespace laggard::mcp {

inline constexpr size_t kMostEchoedBytes = 100;

// From this revision on there is no handshake, and each request names its revision in `_meta`.
inline constexpr std::string_view kStatelessVersion = "2026-07-28";
inline constexpr std::array<std::string_view, 4> kHandshakeVersions = {"2025-11-25", "2025-06-18",
                                                                       "2025-03-26", "2024-11-05"};
inline constexpr const char* kVersionKey = "io.modelcontextprotocol/protocolVersion";

bool HasHandshake(std::string_view version);
Json SupportedVersions();

enum class ErrorCode : int16_t {
  kParse = -32700,
  kInvalidRequest = -32600,
  kUnknownMethod = -32601,
  kInvalidParams = -32602,
  kInternal = -32603,
  kHeaderMismatch = -32020,
  kUnsupportedVersion = -32022,
};

struct ProtocolError : std::runtime_error {
  ProtocolError(ErrorCode code, const std::string& message, std::string requested_version = "")
      : std::runtime_error(message), code(code), requested_version(std::move(requested_version)) {}

  ErrorCode code;
  std::string requested_version;
};

// MCP leaves out an id that could not be read, where JSON-RPC would give null.
Json ErrorReply(const ProtocolError& error, const Json& id = nullptr);

// Throws ProtocolError.
Json Parse(std::string_view text);

// Null where `object` lacks it, or is no object.
const Json& Member(const Json& object, const char* name);

}  // namespace laggard::mcp
