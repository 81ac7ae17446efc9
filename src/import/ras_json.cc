#include <algorithm>
#include <charconv>
#include <ctime>

#include "import/data_tree.h"
#include "import/json_text.h"
#include "import/ras_snapshot.h"

namespace laggard {
namespace {

using Presence = RasSnapshot::Presence;
using Value = DataTree::Value;

constexpr int64_t kMostRanks = 1 << 22;
constexpr int64_t kNcclInProgress = 7;

int32_t Count(Value object, std::string_view key) {
  const std::optional<int64_t> count = object[key].Integer();
  if (!count || *count < 0 || *count > kMostRanks) {
    throw DataError("the RAS status lacks a valid \"" + std::string(key) + "\"");
  }
  return static_cast<int32_t>(*count);
}

std::optional<int64_t> ParseTime(std::string text) {
  std::ranges::replace(text, 'T', ' ');
  std::tm parts{};
  if (strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &parts) == nullptr) return std::nullopt;
  return timegm(&parts);
}

uint64_t ParseHash(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  uint64_t hash = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), hash, 16);
  if (error != std::errc() || end != text.end())
    throw DataError("a communicator has no valid hash");
  return hash;
}

RasSnapshot::Member& AddMember(Value rank, RasSnapshot::Communicator& communicator) {
  const int32_t number = Count(rank, "rank");
  RasSnapshot::Member& member = communicator.members[number];
  member.identity = {number, rank["host"].AsText(), rank["pid"].Integer()};
  if (const auto index = rank["nvml_dev"].Integer(); index && *index >= 0) {
    member.identity.gpu.index = static_cast<int32_t>(*index);
  }
  return member;
}

RasSnapshot::Communicator ParseCommunicator(Value value) {
  RasSnapshot::Communicator communicator{.size = Count(value, "size")};
  if (value["ranks"].kind() != DataTree::Kind::kList)
    throw DataError("a communicator has no ranks");
  for (const Value rank : value["ranks"].Items()) {
    RasSnapshot::Member& member = AddMember(rank, communicator);
    for (const auto& [function, count] : rank["collective_counts"].Entries()) {
      if (count.Integer().value_or(-1) < 0) throw DataError("a collective count is not a count");
      // These are not the same on all ranks.
      if (function.Text().starts_with("Send") || function.Text() == "Recv") continue;
      member.launches[function.AsText()] = *count.Integer();
      ++communicator.launches[function.AsText()][*count.Integer()];
    }
    for (const char* key : {"init_state", "async_error"}) {
      const int64_t code = rank["status"][key].Integer().value_or(0);
      if (code != 0 && code != kNcclInProgress) member.error = "NCCL error " + std::to_string(code);
    }
  }
  for (const Value rank : value["missing_ranks"].Items()) {
    AddMember(rank, communicator).presence =
        rank["status"]["considered_dead"].IsTrue() ? Presence::kDead
        : rank["status"]["unresponsive"].IsTrue()  ? Presence::kUnresponsive
                                                   : Presence::kLeft;
  }
  // Some writers count the missing ranks and do not list them.
  const int64_t unlisted = communicator.size - std::ssize(communicator.members);
  if (unlisted > 0 && unlisted == value["missing_ranks_count"].Integer()) {
    for (int32_t rank = 0; rank < communicator.size; ++rank) {
      communicator.members.try_emplace(rank, RasSnapshot::Member{{rank}, Presence::kUnresponsive});
    }
  }
  return communicator;
}

}  // namespace

std::vector<RasSnapshot> ParseRasJson(std::string_view text) {
  std::vector<RasSnapshot> snapshots;
  // A client that talks to the socket also gets lines such as "OK" around each answer.
  for (size_t at = text.find('{'); at != std::string_view::npos; at = text.find('{', at)) {
    const JsonExtent extent = MeasureJsonValue(text.substr(at));
    if (extent.status != JsonExtent::Status::kWhole)
      throw DataError("the JSON is cut off or damaged");
    const DataTree tree = ParseJsonTree(text.substr(at, extent.size));
    at += extent.size;
    const Value communicators = tree.root()["communicators"];
    if (communicators.kind() != DataTree::Kind::kList) {
      throw DataError("the RAS status has no list of communicators");
    }
    RasSnapshot& snapshot = snapshots.emplace_back();
    snapshot.time_s = ParseTime(tree.root()["timestamp"].AsText());
    snapshot.lists_all_ranks = true;
    for (const Value communicator : communicators.Items()) {
      snapshot.communicators[ParseHash(communicator["hash"].Text())] =
          ParseCommunicator(communicator);
    }
  }
  return snapshots;
}

}  // namespace laggard
