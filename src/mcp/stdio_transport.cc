#include "mcp/stdio_transport.h"

#include <istream>
#include <ostream>
#include <stdexcept>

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

}  // namespace

void ServeLines(std::istream& in, std::ostream& out, JobSource& source) {
  for (std::string line; ReadLine(in, line);) {
    if (line.empty() || line == "\r") continue;
    const std::optional<std::string> reply = Reply(line, source);
    if (reply && !(out << *reply << '\n' << std::flush))
      throw std::runtime_error("cannot write to the MCP client");
  }
}

}  // namespace laggard::mcp
