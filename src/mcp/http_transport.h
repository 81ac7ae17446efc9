#pragma once

// MCP's streamable HTTP, without sessions or event streams: each POST gets one JSON reply.

#include <optional>
#include <string>

#include "http/client.h"
#include "mcp/job_source.h"

namespace laggard::mcp {

// The caller has checked the request's origin and token.
http::Response AnswerPost(const http::Request& request, JobSource& source);

// Passes a message on to `/mcp` of `server`, and gives the reply on one line; none to a
// notification. If the server is away or refuses, the reply is an error that says so.
std::optional<std::string> Relay(const std::string& message, http::Client& server);

}  // namespace laggard::mcp
