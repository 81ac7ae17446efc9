#include "mcp/stdio_transport.h"

#include <istream>
#include <ostream>
#include <stdexcept>

#include "mcp/http_transport.h"
#include "mcp/protocol.h"

namespace laggard::mcp {
namespace {

// Keeps only as much of a long line as shows that it is too long.
bool ReadLine(std::istream& in, std::string& line) {
  line.clear();
  for (char c = 0; in.get(c);) {
    if (c == '\n') return true;
    if (line.size() <= kMostMessageBytes) line += c;
  }
  return !line.empty();
}

template <typename Answer>
void AnswerLines(std::istream& in, std::ostream& out, const Answer& answer) {
  for (std::string line; ReadLine(in, line);) {
    if (line.empty() || line == "\r") continue;
    const std::optional<std::string> reply = answer(line);
    if (reply && !(out << *reply << '\n' << std::flush))
      throw std::runtime_error("cannot write to the MCP client");
  }
}

}  // namespace

void ServeLines(std::istream& in, std::ostream& out, JobSource& source) {
  AnswerLines(in, out, [&](const std::string& line) { return Reply(line, source); });
}

void RelayLines(std::istream& in, std::ostream& out, http::Client& server) {
  AnswerLines(in, out, [&](const std::string& line) { return Relay(line, server); });
}

}  // namespace laggard::mcp
