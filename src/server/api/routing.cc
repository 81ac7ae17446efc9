#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "http/client.h"
#include "server/api/refusal.h"
#include "server/api/routes.h"

namespace laggard::api {
namespace {

// Takes "/jobs" from "/jobs/7".
std::string_view TakeSegment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/', 1));
  path.remove_prefix(segment.size());
  return segment;
}

std::optional<std::vector<std::string>> Match(std::string_view pattern, std::string_view path) {
  std::vector<std::string> arguments;
  while (!pattern.empty() || !path.empty()) {
    const std::string_view wanted = TakeSegment(pattern);
    const std::string_view given = TakeSegment(path);
    if (wanted.starts_with("/{") && given.size() > 1) {
      arguments.push_back(http::PercentDecoded(given.substr(1)));
    } else if (wanted != given) {
      return std::nullopt;
    }
  }
  return arguments;
}

}  // namespace

std::string MethodsAt(std::string_view path) {
  std::vector<std::string> methods;
  for (const Route& route : Routes()) {
    if (Match(route.path, path)) methods.emplace_back(route.method);
  }
  return fmt::to_string(fmt::join(methods, ", "));
}

RouteMatch FindRoute(const http::Request& request) {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  for (const Route& route : Routes()) {
    if (route.method != method) continue;
    if (auto arguments = Match(route.path, request.path)) return {route, std::move(*arguments)};
  }
  const std::string methods = MethodsAt(request.path);
  if (methods.empty()) throw Refusal(404, "there is no such route; see /api/v1/openapi.json");
  throw Refusal(405, "this route takes only " + methods);
}

void CheckQuery(const Route& route, const http::Request& request) {
  if (route.access == Access::kAnyone) return;  // a link to the page may have gained anything
  for (const auto& [name, value] : request.query) {
    if (std::ranges::count(route.query, name) > 0) continue;
    throw Refusal(
        400,
        fmt::format("unknown parameter \"{}\"; this route takes {}", Printable(name),
                    route.query.empty() ? "none" : fmt::to_string(fmt::join(route.query, ", "))));
  }
}

void CheckBodySize(const Route& route, size_t bytes) {
  if (bytes > route.most_body_bytes) {
    throw Refusal(413, "this route takes a body of at most " + FormatBytes(route.most_body_bytes));
  }
}

}  // namespace laggard::api
