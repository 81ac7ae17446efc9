#include "recording/chart_codec.h"

#include <bit>
#include <tuple>
#include <type_traits>

#include "recording/fields.h"

namespace laggard::recording {
namespace {

template <typename T, typename Plain>
concept MaybeConst = std::is_same_v<std::remove_const_t<T>, Plain>;

// A field's tag is its place in its list, from 1: add at the end, and never remove or reorder.
auto ChartFields(MaybeConst<LatenessBin> auto& v) {
  return std::tie(v.start_ns, v.end_ns, v.by_rank);
}
auto ChartFields(MaybeConst<DurationBin> auto& v) {
  return std::tie(v.start_ns, v.end_ns, v.count, v.total_s, v.longest_s, v.normal_s);
}
auto ChartFields(MaybeConst<TransferChart> auto& v) {
  return std::tie(v.number, v.communicator, v.function, v.bytes, v.ranks, v.inter_node, v.extra_s,
                  v.bins);
}
auto ChartFields(MaybeConst<WindowSummary> auto& v) {
  return std::tie(v.number, v.start_ns, v.end_ns, v.lateness, v.steps, v.transfers);
}
auto ChartFields(MaybeConst<RankIdentity> auto& v) {
  return std::tie(v.rank, v.host, v.pid, v.gpu.index, v.gpu.uuid, v.gpu.pci_address);
}
auto ChartFields(MaybeConst<ChartCommunicator> auto& v) {
  return std::tie(v.id, v.name, v.size, v.ranks);
}
auto ChartFields(MaybeConst<ChainLink> auto& v) {
  return std::tie(v.hop, v.function, v.communicator_size, v.communicators, v.awaited, v.waiting,
                  v.wait_share, v.sequence);
}
auto ChartFields(MaybeConst<ExcerptOperation> auto& v) {
  return std::tie(v.start_ns, v.wait_ns, v.transfer_ns, v.communicator, v.bytes, v.function);
}
auto ChartFields(MaybeConst<ExcerptRow> auto& v) { return std::tie(v.rank, v.operations); }
auto ChartFields(MaybeConst<Excerpt> auto& v) {
  return std::tie(v.topic, v.subject, v.lost_s, v.start_ns, v.end_ns, v.step_ends_ns, v.rows,
                  v.chain);
}
auto ChartFields(MaybeConst<HangChart> auto& v) { return std::tie(v.ranks, v.chain); }
auto ChartFields(MaybeConst<HostPairChart> auto& v) {
  return std::tie(v.from, v.to, v.bytes, v.send_wait_s, v.time_ratio, v.worst_time_ratio);
}
auto ChartFields(MaybeConst<JobCharts> auto& v) {
  return std::tie(v.overview, v.ranks, v.communicators, v.excerpts, v.hangs, v.host_pairs);
}

template <typename T>
concept Scalar = std::is_scalar_v<T>;
template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <typename T>
concept Vector = std::is_same_v<T, std::vector<typename T::value_type>>;
// Scalars are packed into one field. Other items repeat their tag.
template <typename T>
concept Repeated = Vector<T> && !Scalar<typename T::value_type>;

template <Scalar T>
uint64_t Pack(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<uint64_t>(value);
  } else if constexpr (std::is_signed_v<T>) {
    return ZigZag(static_cast<int64_t>(value));
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <Scalar T>
T Unpack(uint64_t bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(bits);
  } else {
    return static_cast<T>(std::is_signed_v<T> ? UnZigZag(bits) : bits);
  }
}

template <typename T>
std::string Content(const T& value);

template <typename T>
void PutChartField(std::string& out, uint64_t tag, const T& value) {
  if constexpr (Repeated<T>) {
    for (const auto& item : value) PutField(out, tag, Content(item));
  } else if constexpr (Optional<T>) {
    if (value) PutField(out, tag, Content(*value));
  } else {
    PutField(out, tag, Content(value));
  }
}

template <typename T>
std::string Content(const T& value) {
  std::string out;
  if constexpr (Scalar<T>) {
    PutVarint(out, Pack(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    out = value;
  } else if constexpr (Vector<T>) {
    for (const auto item : value) PutVarint(out, Pack(item));
  } else {
    uint64_t tag = 0;
    std::apply([&](const auto&... field) { (PutChartField(out, ++tag, field), ...); },
               ChartFields(value));
  }
  return out;
}

template <typename T>
void ReadContent(std::string_view content, T& value) {
  Cursor cursor(content);
  if constexpr (Scalar<T>) {
    value = Unpack<T>(cursor.Varint());
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = content;
  } else if constexpr (Optional<T>) {
    ReadContent(content, value.emplace());
  } else if constexpr (Repeated<T>) {
    ReadContent(content, value.emplace_back());
  } else if constexpr (Vector<T>) {
    while (!cursor.done()) value.push_back(Unpack<typename T::value_type>(cursor.Varint()));
  } else {
    uint64_t tag = 0;
    for (std::string_view inner; cursor.NextField(tag, inner);) {
      uint64_t place = 0;
      std::apply(
          [&](auto&... field) { ((++place == tag ? ReadContent(inner, field) : void()), ...); },
          ChartFields(value));
    }
  }
}

}  // namespace

std::string Encode(const JobCharts& charts) { return Content(charts); }
std::string Encode(const WindowSummary& window) { return Content(window); }

void Decode(std::string_view bytes, JobCharts& charts) {
  charts = {};
  ReadContent(bytes, charts);
}

void Decode(std::string_view bytes, WindowSummary& window) {
  window = {};
  ReadContent(bytes, window);
}

}  // namespace laggard::recording
