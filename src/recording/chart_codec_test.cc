#include "recording/chart_codec.h"

#include <gtest/gtest.h>

#include "recording/fields.h"

namespace laggard::recording {
namespace {

// No field has its default.
JobCharts FullCharts() {
  const DurationBin bin{-5, 6, 7, 0.25, 0.125, 0.0625};
  const ChainLink link{2, Function::kSend, 4, {UINT64_MAX, 3}, {0, 1}, {2}, 0.5, 0};
  return {.overview = {9,
                       1,
                       INT64_MAX,
                       {{1, 2, {LatenessBin::kUnknown, -3, 0, 10000}}},
                       {bin, {}},
                       {{3, UINT64_MAX, Function::kAllGather, 64, 8, false, 1.5, {bin}}}},
          .ranks = {{0, "node<1>", 77, {5, "GPU-1", "0000:9b:00.0"}}, {}},
          .communicators = {{0xab, "tensor", 2, {1, 0}}},
          .excerpts = {{Excerpt::Topic::kLateRank,
                        1,
                        2.5,
                        10,
                        20,
                        {15, 20},
                        {{1, {{-1, 2, 3, 0xab, 64, Function::kRecv}}}},
                        {link}}},
          .hangs = {{{1}, {link}}},
          .host_pairs = {{"a", "b", 1e12, 3, 1.25, 4}}};
}

TEST(ChartCodec, GivesBackEveryFieldAndReplacesWhatWasThere) {
  const JobCharts charts = FullCharts();
  JobCharts read = charts;
  Decode(Encode(charts), read);
  EXPECT_EQ(read, charts);
  WindowSummary window = charts.overview;
  Decode(Encode(charts.overview), window);
  EXPECT_EQ(window, charts.overview);
}

TEST(ChartCodec, ReadsStoredBytesWhateverFieldsTheyLackOrAdd) {
  // Its number, a field of a later release, and a bin with only a start and two ranks.
  const std::string stored =
      "\x01\x01\x07"
      "\x63\x02hi"
      "\x04\x07"
      "\x01\x01\x02"
      "\x03\x02\x01\x04";
  WindowSummary window;
  Decode(stored, window);
  EXPECT_EQ(window, (WindowSummary{.number = 7, .lateness = {{1, 0, {-1, 2}}}}));
}

TEST(ChartCodec, RefusesAFieldThatIsCutShort) {
  const std::string bytes = Encode(FullCharts());
  JobCharts charts;
  EXPECT_THROW(Decode(bytes.substr(0, bytes.size() - 1), charts), MalformedBlock);
}

}  // namespace
}  // namespace laggard::recording
