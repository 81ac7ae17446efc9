#include "import/inspector.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "base/hash.h"
#include "base/time.h"
#include "support/files.h"
#include "support/profiler_samples.h"
#include "support/read_source.h"

namespace laggard {
namespace {

using test::InspectorSample;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

int64_t SampleUs(int64_t ns) { return ns / kMicrosecondNs - test::kSampleEpochUs; }

InspectorSample Nth(int64_t n) {
  return {.number = static_cast<uint64_t>(n), .enqueue_us = 1000 * n, .start_us = 1000 * n + 50};
}

std::string Lines(int64_t from, int64_t to, int rank = 0) {
  std::string text;
  for (int64_t n = from; n < to; ++n) {
    InspectorSample sample = Nth(n);
    sample.rank = rank;
    sample.pid += rank;
    text += sample.Line();
  }
  return text;
}

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

template <typename Field>
auto Column(const Block& block, Field Operation::* field) {
  std::vector<Field> values;
  values.reserve(block.operations.size());
  for (const Operation& operation : block.operations) values.push_back(operation.*field);
  return values;
}

class InspectorTest : public testing::Test {
 protected:
  std::vector<Block> ReadFiles(const std::vector<std::string>& contents) {
    std::vector<std::string> paths;
    paths.reserve(contents.size());
    for (const std::string& content : contents) {
      paths.push_back(folder.Write("log" + std::to_string(paths.size()), content));
    }
    std::vector<Block> blocks;
    for (const auto& source : OpenInspectorLogs(paths, problems)) {
      blocks.push_back(test::ReadToEnd(*source));
    }
    return blocks;
  }

  Block Read(const std::string& content) { return ReadFiles({content}).at(0); }

  // Logs `pattern` ('S' and 'R'), less the places that `is_lost`, and counts the operations whose
  // sequence comes out unknown and wrong.
  template <typename IsLost>
  std::pair<int, int> UnknownAndWrong(const std::string& pattern, const IsLost& is_lost) {
    std::string text;
    std::vector<uint64_t> expected;
    std::map<char, uint64_t> counts;
    for (size_t i = 0; i < pattern.size(); ++i) {
      InspectorSample sample = Nth(i + 1);
      sample.function = pattern[i] == 'S' ? "Send" : "Recv";
      const uint64_t sequence = counts[pattern[i]]++;
      if (is_lost(i)) continue;
      text += sample.Line();
      expected.push_back(sequence);
    }
    const std::vector<uint64_t> sequences = Column(Read(text), &Operation::sequence);
    std::pair<int, int> result;
    for (size_t i = 0; i < expected.size(); ++i) {
      result.first += sequences.at(i) == kUnknownSequence;
      result.second += sequences[i] != kUnknownSequence && sequences[i] != expected[i];
    }
    return result;
  }

  test::TempDir folder;
  std::vector<InputError> problems;
};

// The first stage of a 1F1B pipeline of four.
std::string PipelineSteps(int steps, int micro_batches) {
  std::string pattern;
  for (int step = 0; step < steps; ++step) {
    pattern += "SSS";
    for (int i = 3; i < micro_batches; ++i) pattern += "SR";
    pattern += "RRR";
  }
  return pattern;
}

TEST_F(InspectorTest, TakesTheTighterOfTheTwoLaggingStamps) {
  const Block block =
      Read(InspectorSample{.start_us = 100, .start_lag_us = 3000, .stop_lag_us = 7, .channels = 4}
               .Line() +
           InspectorSample{.number = 1,
                           .enqueue_us = 90,
                           .start_us = 5000,
                           .start_lag_us = 9,
                           .stop_lag_us = 2000,
                           .channels = 4}
               .Line());
  ASSERT_EQ(block.operations.size(), 2);
  EXPECT_EQ(SampleUs(block.operations[0].start_ns), 107);
  EXPECT_EQ(SampleUs(block.operations[1].start_ns), 5009);
  EXPECT_EQ(SampleUs(block.operations[1].end_ns), 5109);
  EXPECT_EQ(SampleUs(block.operations[1].enqueue_ns), 90);
  EXPECT_EQ(block.operations[1].timing, Timing::kTrusted);
  EXPECT_THAT(block.notes, ElementsAre(HasSubstr("under 8 KiB")));
}

TEST_F(InspectorTest, SaysWhatEachTimeIsWorth) {
  const Block block =
      Read(InspectorSample{.dump_us = 900, .verbose = false}.Line() +
           InspectorSample{.number = 1, .enqueue_us = 1000, .timing_source = "kernel_cpu"}.Line() +
           InspectorSample{.number = 2, .enqueue_us = 2000, .duration_us = 0}.Line());
  EXPECT_THAT(Column(block, &Operation::timing),
              ElementsAre(Timing::kDurationOnly, Timing::kDistrusted, Timing::kDistrusted));
  EXPECT_EQ(block.operations[0].enqueue_ns, 0);
  EXPECT_EQ(SampleUs(block.operations[0].start_ns), 800);
  EXPECT_EQ(SampleUs(block.operations[0].end_ns), 900);
}

TEST_F(InspectorTest, GivesSizesAsNcclTestsDoes) {
  const Block block = Read(InspectorSample{.function = "AllGather", .bytes = 10}.Line() +
                           InspectorSample{.function = "ReduceScatter", .bytes = 20}.Line() +
                           InspectorSample{.bytes = uint64_t{0} - 30}.Line());
  EXPECT_THAT(Column(block, &Operation::bytes), ElementsAre(40, 80, 30));
}

TEST_F(InspectorTest, RestoresTheOrderOfIssueFromDumpsByCommunicator) {
  constexpr int64_t kPerDump = 1000;
  std::string text;
  for (int64_t dump = 0; dump < 3; ++dump) {
    for (const int64_t communicator : {1, 0}) {
      for (int64_t n = dump * kPerDump; n < (dump + 1) * kPerDump; ++n) {
        InspectorSample sample = Nth(2 * n + communicator);
        sample.number = n;
        sample.communicator = communicator == 0 ? "0xa" : "0xb";
        sample.dump_us = (dump + 1) * kPerDump * 2000;
        text += sample.Line();
      }
    }
  }
  const Block block = Read(text);
  EXPECT_EQ(block.operations.size(), 6 * kPerDump);
  EXPECT_TRUE(std::ranges::is_sorted(block.operations, {}, &Operation::enqueue_ns));
  EXPECT_EQ(block.operations.back().issue_order, 6 * kPerDump - 1);
  EXPECT_EQ(block.life->operations_lost, 0);
}

TEST_F(InspectorTest, KeepsASeriesInOrderWhenTheClockIsSetBack) {
  const Block block = Read(Lines(0, 3) + InspectorSample{.number = 3, .enqueue_us = 500}.Line());
  EXPECT_THAT(Column(block, &Operation::sequence), ElementsAre(0, 1, 2, 3));
}

TEST_F(InspectorTest, BatchesOneLaunchAndNotQueuedOnes) {
  const Block block = Read(
      InspectorSample{.function = "Recv", .number = 2, .enqueue_us = 12, .start_us = 101}.Line() +
      InspectorSample{.function = "Send", .number = 1, .start_us = 100, .stop_lag_us = 5}.Line() +
      InspectorSample{.function = "Send", .number = 3, .enqueue_us = 30, .start_us = 200}.Line());
  EXPECT_THAT(Column(block, &Operation::batch), ElementsAre(1, 1, 0));
  EXPECT_THAT(Column(block, &Operation::sequence), ElementsAre(0, 0, 1));
}

TEST_F(InspectorTest, WorksOutWhichSendsAndRecvsWereLost) {
  const std::string training = PipelineSteps(8, 8);
  const std::string with_evaluation = training + std::string(12, 'S');
  const std::vector<std::string> patterns = {PipelineSteps(20, 8), PipelineSteps(12, 64),
                                             with_evaluation + (with_evaluation + training)};
  const auto is_lost = [](size_t i) { return i < 4 || HashCombine(1, i) % 20 == 0; };
  for (const std::string& pattern : patterns) {
    EXPECT_EQ(UnknownAndWrong(pattern, is_lost), std::pair(0, 0)) << pattern;
  }
}

TEST_F(InspectorTest, BridgesARingThatOverflowed) {
  const auto is_lost = [](size_t i) { return i < 1003 || (i > 1600 && i < 2222); };
  EXPECT_EQ(UnknownAndWrong(PipelineSteps(200, 8), is_lost), std::pair(0, 0));
}

TEST_F(InspectorTest, StopsPairingAfterALossWithNoPattern) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::string pattern;
    while (pattern.size() < 200) pattern += HashText(pattern, seed) % 2 == 0 ? 'S' : 'R';
    EXPECT_EQ(UnknownAndWrong(pattern, [](size_t i) { return i == 120; }), std::pair(79, 0))
        << pattern;
  }
  EXPECT_THAT(Read(InspectorSample{.function = "Send", .number = 2}.Line()).notes,
              Contains(HasSubstr("not paired")));
}

TEST_F(InspectorTest, CountsLossesOnceWhetherReportedOrSeen) {
  const std::string line = Nth(0).Line();
  const auto drops = [&](const std::string& count) {
    return line.substr(0, line.find("\"coll_perf\"")) +
           R"("dump_stats":{"p2p_dropped_total":0,"coll_dropped_total":)" + count + "}}\n";
  };
  const Block block = Read(Lines(0, 2) + drops("3") + Lines(5, 7));
  EXPECT_THAT(Column(block, &Operation::follows_gap), ElementsAre(false, false, true, false));
  EXPECT_EQ(block.life->operations_lost, 3);
  EXPECT_EQ(block.life->operations_issued, 7);
  EXPECT_TRUE(block.life->exited);
  EXPECT_EQ(Read(Lines(0, 2) + drops("4") + drops("9")).life->operations_lost, 9);
}

TEST_F(InspectorTest, ReadsTheSameRecordsHoweverTheyAreLaidOut) {
  const std::string plain = Lines(0, 300);
  const Block expected = Read(plain);
  ASSERT_EQ(expected.operations.size(), 300);
  const std::map<std::string, std::string> layouts = {
      {"CRLF and BOM", "\xef\xbb\xbf" + Replaced(plain, "\n", "\r\n")},
      {"no last newline", plain.substr(0, plain.size() - 1)},
      {"prefixes", Replaced(plain, "{\"header", "[rank0]: {\"header")},
      {"pretty", Replaced(Replaced(plain, ",", ",\n  "), ":", ": ")},
      {"one array", "[" + Replaced(plain.substr(0, plain.size() - 1), "\n", ",") + "]"},
      {"twice", plain + plain},
      {"gzipped in two members", test::Gzipped(Lines(0, 100)) + test::Gzipped(Lines(100, 300))},
  };
  for (const auto& [name, text] : layouts) EXPECT_TRUE(Read(text) == expected) << name;
}

TEST_F(InspectorTest, NamesTheLinesThatItSkips) {
  const Block block = Read(Lines(0, 2) + "Segmentation fault\n" + Lines(2, 3).substr(0, 200) +
                           Lines(3, 5) + Lines(5, 6).substr(0, 333));
  EXPECT_THAT(Column(block, &Operation::sequence), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(block.notes, Contains(testing::ContainsRegex("log0: 2 lines .* first line 3")));
  EXPECT_THAT(block.notes, Contains(HasSubstr("log0: line 6, the last, is cut short")));
}

TEST_F(InspectorTest, KeepsWhatPrecedesDamageInAGzipFile) {
  const std::string whole = test::Gzipped(Lines(0, 500));
  const Block block = Read(whole.substr(0, whole.size() / 2));
  EXPECT_GT(block.operations.size(), 100);
  EXPECT_THAT(block.notes, Contains(HasSubstr("gzip data is cut short")));
}

TEST_F(InspectorTest, RefusesALogWithNoUsableRecord) {
  EXPECT_EQ(ReadFiles({Replaced(Lines(0, 1), "\"rank\":0", "\"rank\":9"), Lines(0, 1)}).size(), 1);
  ASSERT_EQ(problems.size(), 1);
  EXPECT_THAT(problems[0].what(), HasSubstr("log0: looks like an NCCL Inspector log"));
}

TEST_F(InspectorTest, SeparatesTheProcessesOfOneFile) {
  for (const int64_t count : {3, 1500}) {
    const std::vector<Block> blocks = ReadFiles({Lines(0, count, 0) + Lines(0, count, 1)});
    ASSERT_EQ(blocks.size(), 2);
    EXPECT_EQ(blocks[1].communicators.at(0).rank, 1);
    EXPECT_EQ(blocks[1].operations.size(), count);
  }
}

TEST_F(InspectorTest, JoinsCopiesAndPiecesOfOneProcess) {
  const std::vector<Block> blocks =
      ReadFiles({Lines(900, 3000), Lines(0, 1000), test::Gzipped(Lines(0, 400))});
  ASSERT_EQ(blocks.size(), 1);
  EXPECT_TRUE(blocks[0] == Read(Lines(0, 3000)));
}

TEST_F(InspectorTest, KeepsApartTwoRunsWithOneHostAndPid) {
  EXPECT_EQ(ReadFiles({Lines(0, 2), Replaced(Lines(0, 2), "0xabc", "0xdef")}).size(), 2);
}

TEST_F(InspectorTest, TakesTwoRanksOfOneCommunicatorAsTwoDevices) {
  const Block block = Read(InspectorSample{.rank = 3}.Line() + InspectorSample{.rank = 2}.Line());
  ASSERT_EQ(block.communicators.size(), 2);
  for (const Communicator& member : block.communicators) EXPECT_EQ(member.device, member.rank - 2);
}

}  // namespace
}  // namespace laggard
