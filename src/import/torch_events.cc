#include "import/torch_events.h"

#include <simdjson.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

#include "base/hash.h"
#include "import/json_stream.h"
#include "import/json_text.h"

namespace laggard {
namespace {

namespace json = simdjson::ondemand;
using Kind = TorchEvent::Kind;

static_assert(JsonStream::kPaddingBytes >= simdjson::SIMDJSON_PADDING);

constexpr int64_t kMostRanks = 1 << 24;
constexpr int64_t kMostElements = int64_t{1} << 48;
constexpr int64_t kLatestNs = std::numeric_limits<int64_t>::max() / 4;

// Calls `visit(key, value)` for the members of a JSON object. Throws simdjson_error.
template <typename Visit>
void ForEachMember(json::object object, const Visit& visit) {
  for (json::field field : object) visit(field.escaped_key(), field.value());
}

json::document Parse(std::string_view text) {
  thread_local json::parser parser;
  return parser.iterate(text.data(), text.size(), text.size() + JsonStream::kPaddingBytes);
}

std::optional<int64_t> Whole(json::value value, int64_t most = kMostElements) {
  const std::optional<int64_t> number = ParseScaledNumber(value.raw_json_token());
  return number && *number >= 0 && *number <= most ? number : std::nullopt;
}

// A string, or a number as it is written.
std::string Text(json::value value) {
  if (value.type() == json::json_type::string) return std::string(value.get_string().value());
  const std::string_view token = value.raw_json_token();
  if (!ParseScaledNumber(token)) return "";
  return std::string(token.substr(0, token.find_first_of(kJsonSpace)));
}

// A list of ranks, as an array or as the text of one. PyTorch shortens long ones with "...".
std::vector<int32_t> RankList(json::value value) {
  const std::string_view text = value.raw_json();
  std::vector<int32_t> ranks;
  if (text.find("...") != std::string_view::npos) return ranks;
  for (const char* at = text.begin(); at < text.end(); ++at) {
    int32_t rank = 0;
    const auto [end, error] = std::from_chars(at, text.end(), rank);
    if (error != std::errc()) continue;
    ranks.push_back(rank);
    at = end;
  }
  return ranks;
}

// The elements of a tensor's shape, or of a list of shapes.
int64_t CountElements(json::value shape, bool may_be_list = true) {
  if (shape.type() != json::json_type::array) return 0;
  std::optional<double> product;
  double sum = 0;
  for (json::value part : shape.get_array()) {
    if (const std::optional<int64_t> extent = Whole(part)) {
      product = product.value_or(1) * *extent;
    } else if (may_be_list) {
      sum += CountElements(part, false);
    }
  }
  return product.value_or(sum) < kMostElements ? product.value_or(sum) : 0;
}

// The inputs that the profiler records with record_shapes=True.
void ReadInputs(std::string_view key, json::value inputs, TorchEvent& event) {
  if (inputs.type() != json::json_type::array) return;
  CollectiveArguments& collective = event.collective;
  const bool is_record = event.kind == Kind::kCallRecord;
  size_t count = 0;
  std::optional<int64_t> last;
  for (json::value input : inputs.get_array()) {
    ++count;
    if (key == "Concrete Inputs") {
      last = Whole(input, kMostRanks);
    } else if (is_record || count > 1) {
      break;
    } else if (key == "Input type") {
      collective.element_type = Text(input);
    } else {
      collective.elements_in = CountElements(input);
    }
  }
  // A record with eight inputs or more ends with the size of the group.
  if (is_record && count >= 8 && last && collective.group.size == 0) collective.group.size = *last;
}

void ReadArguments(json::object arguments, TorchEvent& event) {
  CollectiveArguments& collective = event.collective;
  std::optional<int64_t> first_rank;
  std::optional<int64_t> rank_stride;
  ForEachMember(arguments, [&](std::string_view key, json::value value) {
    if (key == "correlation") {
      event.correlation = Whole(value);
    } else if (key == "rank") {
      event.merged_rank = Whole(value, kMostRanks);
    } else if (key == "pid_raw") {  // from before TraceLens merged the file
      event.pid = Whole(value);
    } else if (event.kind == Kind::kLaunch) {
      return;
    } else if (key == "device") {
      event.gpu = Whole(value, kMostRanks);
    } else if (key == "stream") {
      event.stream = Whole(value);
    } else if (key == "Collective name") {
      collective.name = Text(value);
    } else if (key == "dtype") {
      collective.element_type = Text(value);
    } else if (key == "In msg nelems") {
      collective.elements_in = Whole(value).value_or(0);
    } else if (key == "Out msg nelems") {
      collective.elements_out = Whole(value).value_or(0);
    } else if (key == "Group size") {
      collective.group.size = Whole(value, kMostRanks).value_or(0);
    } else if (key == "Process Group Name") {
      collective.group_name = Text(value);
    } else if (key == "Process Group Description") {
      collective.group.description = Text(value);
    } else if (key == "Process Group Ranks") {
      collective.group.ranks = RankList(value);
    } else if (key == "Global rank start") {
      first_rank = Whole(value, kMostRanks);
    } else if (key == "Global rank stride") {
      rank_stride = Whole(value, kMostRanks);
    } else if (key == "Seq") {
      collective.sequence = Whole(value);
    } else if (key == "Src Rank" || key == "Dst Rank") {
      collective.peer = Whole(value, kMostRanks).value_or(-1);
    } else if (key == "Input Dims" || key == "Input dims" || key == "Input type" ||
               key == "Concrete Inputs") {
      ReadInputs(key, value, event);
    }
  });
  ProcessGroup& group = collective.group;
  if (group.ranks.empty() && first_rank && rank_stride > 0 &&
      *rank_stride * group.size < kMostRanks) {
    for (int32_t i = 0; i < group.size; ++i) group.ranks.push_back(*first_rank + i * *rank_stride);
  }
}

// `name` may run on past the name's end.
Kind KindByName(std::string_view name) {
  if (name.starts_with("record_param_comms")) return Kind::kCallRecord;
  if (name.starts_with("nccl:")) return Kind::kCallLabel;
  if (name.starts_with("gloo:")) return Kind::kGlooWork;
  if (name.starts_with("PyTorch Profiler")) return Kind::kProfilerSpan;
  if (name.starts_with("void ")) name.remove_prefix(5);
  if (name.starts_with("nccl") || name.starts_with("rccl") || name.starts_with("mscclKernel")) {
    return Kind::kKernel;
  }
  if (name.starts_with("cu") || name.starts_with("hip")) {
    name = name.substr(0, name.find('"'));
    if (name.find("GraphLaunch") != std::string_view::npos) return Kind::kGraphLaunch;
    if (name.find("Launch") != std::string_view::npos) return Kind::kLaunch;
  }
  return Kind::kOther;
}

Kind KindOfText(std::string_view text) {
  constexpr std::string_view kKey = "\"name\"";
  const size_t key = text.find(kKey);
  const size_t quote = key == std::string_view::npos ? key : text.find('"', key + kKey.size());
  return quote == std::string_view::npos ? Kind::kOther : KindByName(text.substr(quote + 1));
}

bool FitsCategory(Kind kind, std::string category) {
  std::ranges::transform(category, category.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  if (kind == Kind::kKernel) return category == "kernel";
  return category != "kernel" && category != "gpu_user_annotation" && category != "python_function";
}

}  // namespace

std::optional<TorchEvent> ParseTorchEvent(std::string_view text) try {
  const Kind kind = KindOfText(text);
  if (kind == Kind::kOther) return std::nullopt;
  TorchEvent event{.kind = kind};
  std::string category;
  std::optional<int64_t> start_ns;
  std::optional<int64_t> duration_ns;
  bool is_span = true;
  json::document document = Parse(text);
  ForEachMember(document.get_object(), [&](std::string_view key, json::value value) {
    if (key == "ph") {
      is_span = Text(value) == "X";
    } else if (key == "cat") {
      category = Text(value);
    } else if (key == "name") {
      event.name = Text(value);
    } else if (key == "ts") {
      start_ns = ParseScaledNumber(value.raw_json_token(), 3);
    } else if (key == "dur") {
      duration_ns = ParseScaledNumber(value.raw_json_token(), 3);
    } else if (key == "pid" && !event.pid) {
      event.pid = Whole(value);
    } else if (key == "tid") {
      event.thread = HashText(Text(value));
    } else if (key == "args" && value.type() == json::json_type::object) {
      ReadArguments(value.get_object(), event);
    }
  });
  if (!is_span || !FitsCategory(kind, std::move(category))) return std::nullopt;
  if (!start_ns || !duration_ns || *start_ns < 0 || *start_ns > kLatestNs || *duration_ns < 0 ||
      *duration_ns > kLatestNs / 2) {
    return TorchEvent{.kind = Kind::kDamaged};
  }
  event.start_ns = *start_ns;
  event.end_ns = *start_ns + *duration_ns;
  return event;
} catch (const simdjson::simdjson_error&) {
  return TorchEvent{.kind = Kind::kDamaged};
}

void ParseDistributedInfo(std::string_view text, RankTrace& trace) try {
  const auto read_group = [&](json::object config) {
    std::string name;
    ProcessGroup group;
    ForEachMember(config, [&](std::string_view key, json::value value) {
      if (key == "pg_name") name = Text(value);
      if (key == "pg_desc") group.description = Text(value);
      if (key == "pg_size") group.size = Whole(value, kMostRanks).value_or(0);
      if (key == "ranks") group.ranks = RankList(value);
    });
    trace.groups[name] = std::move(group);
  };
  json::document document = Parse(text);
  ForEachMember(document.get_object(), [&](std::string_view key, json::value value) {
    if (key == "backend") trace.backend = Text(value);
    if (key == "rank") trace.process.global_rank = Whole(value, kMostRanks);
    if (key == "world_size") trace.process.world_size = Whole(value, kMostRanks);
    if (key == "nccl_version") trace.process.nccl_version = Text(value);
    if (key == "pg_config" && value.type() == json::json_type::array) {
      for (json::object config : value.get_array()) read_group(config);
    }
  });
} catch (const simdjson::simdjson_error&) {
  if (text != "null") trace.notes.push_back(trace.path + ": its distributedInfo is damaged");
}

}  // namespace laggard
