#include "import/flight_recorder_dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/input_file.h"
#include "base/parse_number.h"
#include "base/time.h"
#include "import/pickle.h"

namespace laggard {
namespace {

using Value = DataTree::Value;

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kMostFileBytes = size_t{512} << 20;
constexpr int32_t kMostRanks = 1 << 22;
constexpr double kLongestDurationMs = 1e12;

// A dump does not hold its rank: PyTorch ends the file's name with it.
void TakeRankFromName(FlightDump& dump) {
  const std::string name = std::filesystem::path(dump.path).filename();
  const size_t word = name.rfind("rank");
  size_t begin = word == std::string::npos ? word : name.find_first_not_of("_-.= ", word + 4);
  if (begin == std::string::npos || kDigits.find(name[begin]) == std::string::npos) {
    const size_t last = name.find_last_of(kDigits);
    begin = last == std::string::npos ? name.size() : name.find_last_not_of(kDigits, last) + 1;
  }
  const size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
  const auto rank = ParseNumber<int32_t>(std::string_view(name).substr(begin, end - begin));
  if (!rank || *rank >= kMostRanks) {
    throw DataError("a Flight Recorder dump needs its rank in the file's name, as in rank_3");
  }
  dump.rank = *rank;
  dump.name_pattern = name.substr(0, begin) + "*" + name.substr(end);
}

// From "[0, 1, 2]" or from a list.
std::vector<int32_t> ParseRanks(Value value) {
  std::vector<int32_t> ranks;
  const auto add = [&](std::optional<int64_t> rank) {
    if (!rank || *rank < 0 || *rank >= kMostRanks) throw DataError("pg_config has a bad rank");
    ranks.push_back(static_cast<int32_t>(*rank));
  };
  for (const Value item : value.Items()) add(item.Integer());
  const std::string_view text = value.Text();
  for (size_t at = text.find_first_not_of("[], "); at != std::string_view::npos;) {
    const size_t end = text.find_first_of("[], ", at);
    add(ParseNumber<int64_t>(text.substr(at, end - at)));
    at = text.find_first_not_of("[], ", end);
  }
  return ranks;
}

// From a name such as "nccl:_all_gather_base".
Function ParseFunction(std::string_view name) {
  // A name that holds another comes before it.
  static constexpr std::array<std::pair<std::string_view, Function>, 11> kWords = {{
      {"barrier", Function::kBarrier},
      {"reducescatter", Function::kReduceScatter},
      {"allreduce", Function::kAllReduce},
      {"allgather", Function::kAllGather},
      {"alltoall", Function::kAllToAll},
      {"broadcast", Function::kBroadcast},
      {"reduce", Function::kReduce},
      {"gather", Function::kGather},
      {"scatter", Function::kScatter},
      {"send", Function::kSend},
      {"recv", Function::kRecv},
  }};
  std::string plain;
  for (const char c : name) {
    if (c != '_') plain += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  for (const auto& [word, function] : kWords) {
    if (plain.find(word) != std::string::npos) return function;
  }
  return Function::kUnknown;
}

struct ElementType {
  std::string_view name;
  DataType type = DataType::kUnknown;
  uint64_t bytes = 0;
};

ElementType ParseElementType(std::string_view name) {
  static constexpr std::array<ElementType, 16> kTypes = {{
      {"Float", DataType::kFloat32, 4},
      {"BFloat16", DataType::kBfloat16, 2},
      {"Half", DataType::kFloat16, 2},
      {"Double", DataType::kFloat64, 8},
      {"Int", DataType::kInt32, 4},
      {"Long", DataType::kInt64, 8},
      {"Char", DataType::kInt8, 1},
      {"Byte", DataType::kUint8, 1},
      {"Bool", DataType::kUint8, 1},
      {"UInt32", DataType::kUint32, 4},
      {"UInt64", DataType::kUint64, 8},
      {"Float8_e4m3fn", DataType::kFloat8E4M3, 1},
      {"Float8_e5m2", DataType::kFloat8E5M2, 1},
      {"Short", DataType::kUnknown, 2},
      {"ComplexFloat", DataType::kFloat32, 8},
      {"ComplexDouble", DataType::kFloat64, 16},
  }};
  const auto found = std::ranges::find(kTypes, name, &ElementType::name);
  return found == kTypes.end() ? ElementType{} : *found;
}

void TakeSize(Value entry, Operation& operation) {
  if (operation.function == Function::kBarrier || operation.function == Function::kUnknown) return;
  const bool use_output = operation.function == Function::kAllGather ||
                          operation.function == Function::kScatter ||
                          operation.function == Function::kRecv;
  const std::vector<Value> shapes = entry[use_output ? "output_sizes" : "input_sizes"].Items();
  const std::vector<Value> types = entry[use_output ? "output_dtypes" : "input_dtypes"].Items();
  if (types.empty()) return;
  operation.data_type = ParseElementType(types.front().Text()).type;
  for (size_t i = 0; i < shapes.size(); ++i) {
    uint64_t bytes = ParseElementType(types[std::min(i, types.size() - 1)].Text()).bytes;
    for (const Value extent : shapes[i].Items()) {
      bytes *= static_cast<uint64_t>(std::max<int64_t>(extent.Integer().value_or(0), 0));
    }
    operation.bytes += bytes;
  }
}

void TakeTimes(Value entry, bool finished, Operation& operation) {
  operation.enqueue_ns = std::max<int64_t>(entry["time_created_ns"].Integer().value_or(0), 0);
  const int64_t seen_started_ns = entry["time_discovered_started_ns"].Integer().value_or(0);
  const int64_t seen_completed_ns = entry["time_discovered_completed_ns"].Integer().value_or(0);
  const double duration_ms = entry["duration_ms"].Real().value_or(0);
  if (!finished) {
    operation.timing = seen_started_ns > 0 ? Timing::kStarted : Timing::kEnqueued;
    operation.start_ns = std::max<int64_t>(seen_started_ns, 0);
  } else if (duration_ms > 0 && duration_ms < kLongestDurationMs && seen_completed_ns > 0) {
    operation.timing = Timing::kDurationOnly;
    operation.end_ns = seen_completed_ns;
    operation.start_ns = seen_completed_ns - static_cast<int64_t>(duration_ms * kMillisecondNs);
  }
}

class DumpReader {
 public:
  explicit DumpReader(FlightDump& dump) : dump_(dump) {}

  void Read(Value root) {
    if (root["entries"].kind() != DataTree::Kind::kList) {
      throw DataError("it has no list of entries: dump the Flight Recorder with its collectives");
    }
    const std::string version = root["version"].AsText();
    if (!version.empty() && !version.starts_with("2.")) {
      throw DataError("Flight Recorder format " + version + " is not supported; 2.x is");
    }
    dump_.nccl_version = root["nccl_version"].Text();
    if (dump_.nccl_version.empty()) dump_.nccl_version = root["comm_lib_version"].Text();
    for (const auto& [name, config] : root["pg_config"].Entries()) {
      dump_.groups[name.AsText()] = {config["desc"].AsText(), ParseRanks(config["ranks"])};
    }
    for (const auto& [pg_id, status] : root["pg_status"].Entries()) {
      if (!pg_id.Integer()) continue;
      dump_.statuses[*pg_id.Integer()] = {
          status["last_enqueued_collective"].Integer().value_or(-1),
          status["last_completed_collective"].Integer().value_or(-1)};
    }
    std::vector<std::pair<int64_t, Value>> entries;
    for (const Value entry : root["entries"].Items()) {
      entries.emplace_back(entry["record_id"].Integer().value_or(-1), entry);
    }
    std::ranges::stable_sort(entries, {}, &std::pair<int64_t, Value>::first);
    dump_.has_whole_history = !entries.empty() && entries.front().first == 0 &&
                              entries.back().first == std::ssize(entries) - 1;
    for (const auto& [record_id, entry] : entries) AddEntry(entry, record_id);
  }

 private:
  // gloo leaves `state` at "scheduled". NCCL also retires work that timed out.
  bool IsFinished(Value entry, int64_t number) const {
    if (entry["state"].Text() == "completed") return true;
    if (!entry["retired"].IsTrue()) return false;
    if (entry["profiling_name"].Text().starts_with("gloo")) return true;
    const auto status = dump_.statuses.find(entry["pg_id"].Integer().value_or(-1));
    return status == dump_.statuses.end() || number <= status->second.last_completed;
  }

  void AddEntry(Value entry, int64_t record_id) {
    const std::vector<Value> names = entry["process_group"].Items();
    const std::string_view name = entry["profiling_name"].Text();
    auto number = entry["collective_seq_id"].Integer();
    if (!number) number = entry["seq_id"].Integer();
    if (names.empty() || name.empty() || !number || *number < 0) {
      throw DataError(fmt::format(
          "entry {} lacks a valid process_group, profiling_name or collective_seq_id", record_id));
    }
    FlightDump::Group& group = dump_.groups[names.front().AsText()];
    if (names.size() > 1) group.description = names[1].AsText();
    group.pg_id = entry["pg_id"].Integer();

    FlightDump::Entry added{.collective_number = static_cast<uint64_t>(*number)};
    Operation& operation = added.operation;
    operation.function = ParseFunction(name);
    const bool is_p2p = entry["is_p2p"].IsTrue() || IsPointToPoint(operation.function);
    const int64_t p2p_number = entry["p2p_seq_id"].Integer().value_or(0);
    added.finished = IsFinished(entry, is_p2p ? p2p_number : *number);
    TakeSize(entry, operation);
    TakeTimes(entry, added.finished, operation);
    operation.issue_order = dump_.entries.size();
    operation.sequence = is_p2p ? kUnknownSequence : added.collective_number;
    if (is_p2p) {
      // "nccl:send 0->3", "nccl:recv 0<-3": the peer comes last.
      const auto peer = ParseNumber<int32_t>(name.substr(name.find_last_not_of(kDigits) + 1));
      operation.peer = peer.value_or(-1);
      if (!peer || !IsPointToPoint(operation.function)) operation.function = Function::kSendRecv;
    }
    if (name.ends_with(":coalesced") && CloseBatch(group, added)) return;
    if (!is_p2p && !group.entries.empty() &&
        dump_.entries[group.entries.back()].operation.sequence == operation.sequence) {
      return;  // a further part of one coalesced collective
    }
    if (!is_p2p || p2p_number != last_p2p_number_ || !HasLastEntry(group)) {
      open_batch_from_ = dump_.entries.size();
    }
    last_p2p_number_ = is_p2p ? p2p_number : -1;
    group.entries.push_back(dump_.entries.size());
    dump_.entries.push_back(added);
  }

  bool HasLastEntry(const FlightDump::Group& group) const {
    return !group.entries.empty() && group.entries.back() + 1 == dump_.entries.size();
  }

  // The calls of a coalesced batch have no state of their own: an entry after them holds it.
  // Returns false if `closing` follows no such calls.
  bool CloseBatch(const FlightDump::Group& group, const FlightDump::Entry& closing) {
    if (!HasLastEntry(group) || open_batch_from_ == dump_.entries.size() ||
        (last_p2p_number_ < 0 &&
         dump_.entries.back().collective_number != closing.collective_number)) {
      return false;
    }
    for (size_t i = open_batch_from_; i < dump_.entries.size(); ++i) {
      FlightDump::Entry& part = dump_.entries[i];
      part.finished = closing.finished;
      part.operation.timing = closing.operation.timing;
      part.operation.start_ns = closing.operation.start_ns;
      part.operation.end_ns = closing.operation.end_ns;
      part.operation.batch = open_batch_from_ + 1;
    }
    open_batch_from_ = dump_.entries.size();
    return true;
  }

  FlightDump& dump_;
  size_t open_batch_from_ = 0;
  int64_t last_p2p_number_ = -1;
};

}  // namespace

FlightDump ReadFlightDump(const std::string& path) try {
  const std::string content = InputFile(path).ReadRest(kMostFileBytes + 1);
  if (content.size() > kMostFileBytes) throw DataError("it is larger than 512 MiB");
  const DataTree tree =
      IsPickle(content) ? ParsePickle(content) : ParseJsonTree(DecodeText(content));
  FlightDump dump{.path = path};
  DumpReader(dump).Read(tree.root());
  TakeRankFromName(dump);
  return dump;
} catch (const DataError& error) {
  throw InputError(path, error.what());
}

}  // namespace laggard
