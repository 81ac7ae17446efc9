#include "import/torch_trace.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>

#include "import/json_text.h"
#include "support/files.h"
#include "support/profiler_samples.h"
#include "support/read_source.h"

namespace laggard {
namespace {

using test::TraceEvent;
using test::TraceFile;
using testing::Contains;
using testing::HasSubstr;

constexpr std::string_view kAllReduceKernel = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclWork*)";

std::string Kernel(double start_us, double duration_us, std::string_view more_arguments = "",
                   int stream = 20, std::string_view name = kAllReduceKernel) {
  return TraceEvent("kernel", name, start_us, duration_us,
                    fmt::format(R"("device": 0, "stream": {}{})", stream, more_arguments));
}

std::string InGroup(std::string_view collective, int elements, std::string_view more = "") {
  return fmt::format(R"(, "Collective name": "{}", "In msg nelems": {}, "Out msg nelems": {},)"
                     R"( "dtype": "BFloat16", "Group size": 2, "Process Group Name": "5",)"
                     R"( "Process Group Description": "tp", "Process Group Ranks": "[2, 3]"{})",
                     collective, elements, elements, more);
}

// Kernels `first` to 30 of a group, whose uneven pace follows from `seed`.
std::vector<std::string> GroupKernels(unsigned seed, int first = 0, double clock_us = 0,
                                      int stream = 20) {
  std::mt19937 random(seed);
  std::vector<std::string> events;
  double end_us = 1e6 + clock_us;
  for (int i = 0; i < 30; ++i) {
    end_us += 3000 + random() % 4000;
    if (i >= first) events.push_back(Kernel(end_us - 500, 500, "", stream));
  }
  return events;
}

struct Rank : Block {
  Process process;
};

class TorchTraceTest : public testing::Test {
 protected:
  void Add(const std::string& content, const std::string& subfolder = ".") {
    paths.push_back(folder.Write(fmt::format("{}/trace{}", subfolder, paths.size()), content));
  }

  std::vector<Rank> Read() {
    std::vector<Rank> ranks;
    for (const auto& source : OpenTorchTraces(paths, problems)) {
      ranks.push_back({test::ReadToEnd(*source, 7), source->process()});
    }
    return ranks;
  }

  test::TempDir folder;
  std::vector<std::string> paths;
  std::vector<InputError> problems;
};

TEST(ScaledNumberTest, KeepsEveryDigit) {
  EXPECT_EQ(ParseScaledNumber("1706850122862403.001 ", 3), 1706850122862403001);
  EXPECT_EQ(ParseScaledNumber("1.7068501228624e+15", 3), 1706850122862400000);
  EXPECT_EQ(ParseScaledNumber("\"2.9996\"", 3), 3000);
  for (const char* bad : {"", "null", "1,5", "12abc", "1e30", "99999999999999999999"}) {
    EXPECT_EQ(ParseScaledNumber(bad), std::nullopt) << bad;
  }
}

TEST_F(TorchTraceTest, LinksAKernelToItsLaunchAndCallInAnyOrder) {
  Add(TraceFile(
      3, 4,
      {Kernel(7000.125, 20.001, R"(, "correlation": 9)", 20, "ncclKernel_SendRecv_RING_SIMPLE"),
       TraceEvent("gpu_user_annotation", "nccl:broadcast", 6000, 2000),
       TraceEvent("cuda_runtime", "cudaLaunchKernelExC", 6010.5, 3, R"("correlation": 9)"),
       TraceEvent("cpu_op", "record_param_comms", 6000, 50,
                  R"("Seq": 41)" + InGroup("_reduce_scatter_base", 1024)),
       TraceEvent("cpu_op", "record_param_comms", 6005, 50, R"("Collective name": "gather")", 8)},
      R"("host_name": "node1", "baseTimeNanoseconds": 1700000000000000000,)"));
  const Rank rank = Read().at(0);
  EXPECT_THAT(rank.operations, testing::ElementsAre(Operation{.sequence = 41,
                                                              .bytes = 2048,
                                                              .enqueue_ns = 1700000000006010500,
                                                              .start_ns = 1700000000007000125,
                                                              .end_ns = 1700000000007020126,
                                                              .function = Function::kReduceScatter,
                                                              .data_type = DataType::kBfloat16,
                                                              .timing = Timing::kTrusted}));
  const Communicator& group = rank.communicators.at(0);
  EXPECT_EQ(std::tuple(group.name, group.size, group.rank, group.gpu.index),
            std::tuple("tp:5", 2, 1, 0));
  const Process& process = rank.process;
  EXPECT_EQ(std::tuple(process.host, process.pid, process.global_rank, process.world_size),
            std::tuple("node1", 4242, 3, 4));
}

TEST_F(TorchTraceTest, ReadsOldSpellingsAndGloo) {
  Add(TraceFile(0, 2,
                {TraceEvent("Kernel", "ncclAllGatherRingLLKernel_copy_i8(ncclColl)", 50, 5,
                            R"("correlation": 1)"),
                 TraceEvent("Runtime", "cudaLaunchKernel", 40, 2, R"("correlation": 1)"),
                 TraceEvent("user_annotation", "gloo:all_reduce", 90, 30,
                            R"("Input Dims": [[3, 5]], "Input type": ["float"])")}));
  const std::vector<Operation> operations = Read().at(0).operations;
  ASSERT_EQ(operations.size(), 2);
  EXPECT_EQ(std::pair(operations[0].function, operations[0].enqueue_ns),
            std::pair(Function::kAllGather, 40'000L));
  EXPECT_EQ(std::pair(operations[1].bytes, operations[1].enqueue_ns), std::pair(60UL, 90'000L));
}

TEST_F(TorchTraceTest, KnowsAKernelByItsStreamWhenItsCategoryIsOdd) {
  Add(TraceFile(
      0, 2,
      {TraceEvent("GPU kernel", kAllReduceKernel, 50, 5, R"("stream": 7, "correlation": 1)"),
       TraceEvent("cpu_op", "ncclAllReduce", 40, 2, R"("correlation": 1)")}));
  EXPECT_EQ(Read().at(0).operations.size(), 1);
}

TEST_F(TorchTraceTest, SplitsAMergedFileAndCountsACopyOnce) {
  const std::string merged =
      fmt::format(R"({{"traceEvents": [{}, {}]}})", Kernel(10, 90, R"(, "rank": 1)"),
                  Kernel(70, 30, R"(, "rank": 0)"));
  Add(merged);
  Add(test::Gzipped(merged));
  const std::vector<Rank> ranks = Read();
  ASSERT_EQ(ranks.size(), 2);
  EXPECT_EQ(ranks[0].operations.at(0).start_ns, 70'000);
  EXPECT_EQ(ranks[0].communicators.at(0).id, ranks[1].communicators.at(0).id);
  EXPECT_EQ(ranks[1].communicators[0].size, 2);
}

TEST_F(TorchTraceTest, SortsFilesIntoJobs) {
  Add(TraceFile(0, 2, GroupKernels(1)), "host-a");
  Add(TraceFile(1, 2, GroupKernels(1)), "host-b");
  Add(TraceFile(1, 8, GroupKernels(2)), "host-a");
  Add(TraceFile(0, 8, GroupKernels(2, 0, 500e6)), "host-a");
  Add(TraceFile(0, 2, GroupKernels(3)), "at-the-same-time");
  Add(TraceFile(1, 2, GroupKernels(3)), "at-the-same-time");
  std::map<std::string, std::vector<Rank>> jobs;
  for (const Rank& rank : Read()) jobs[rank.process.job_id].push_back(rank);
  EXPECT_EQ(jobs.size(), 4);
  for (const auto& [id, ranks] : jobs) {
    EXPECT_EQ(ranks.front().operations.at(0).end_ns, ranks.back().operations.at(0).end_ns);
  }
}

TEST_F(TorchTraceTest, MatchesAcrossStreamNumbersAndClocks) {
  Add(TraceFile(0, 2, GroupKernels(1)));
  Add(TraceFile(1, 2, GroupKernels(1, 0, 200e3, 36)));
  const std::vector<Rank> ranks = Read();
  EXPECT_EQ(ranks.at(0).communicators.at(0).id, ranks.at(1).communicators.at(0).id);
  EXPECT_EQ(ranks[1].operations.back().sequence, 29);
  EXPECT_EQ(ranks[1].operations.back().function, Function::kAllReduce);
}

TEST_F(TorchTraceTest, AlignsTracesThatBeginAtDifferentOperations) {
  Add(TraceFile(0, 3, GroupKernels(1, 2)));
  Add(TraceFile(1, 3, GroupKernels(1, 20)));
  Add(TraceFile(2, 3, GroupKernels(1, 0, 50e3)));
  const std::vector<Rank> ranks = Read();
  for (const Rank& rank : ranks) EXPECT_EQ(rank.operations.back().sequence, 29);
  EXPECT_THAT(ranks.at(0).notes, Contains(HasSubstr("begin at different operations")));
}

TEST_F(TorchTraceTest, TellsApartTwoGroupsOnLikeStreams) {
  for (int rank = 0; rank < 4; ++rank) Add(TraceFile(rank, 4, GroupKernels(1 + rank % 2)));
  std::vector<Communicator> groups;
  for (const Rank& rank : Read()) groups.push_back(rank.communicators.at(0));
  EXPECT_EQ(groups.at(0).id, groups.at(2).id);
  EXPECT_EQ(groups.at(1).id, groups.at(3).id);
  EXPECT_NE(groups[0].id, groups[1].id);
  EXPECT_EQ(std::pair(groups[3].size, groups[3].rank), std::pair(2, 1));
}

TEST_F(TorchTraceTest, KeepsOperationsThatDoNotEndTogetherFromVerdicts) {
  for (int rank = 0; rank < 2; ++rank) Add(TraceFile(rank, 2, GroupKernels(1 + rank)));
  const std::vector<Rank> ranks = Read();
  EXPECT_THAT(ranks.at(1).operations,
              testing::Each(testing::Field(&Operation::function, Function::kSendRecv)));
  EXPECT_EQ(ranks[0].communicators.at(0).id, ranks[1].communicators.at(0).id);
  EXPECT_THAT(ranks[0].notes, Contains(HasSubstr("in no verdict")));
}

TEST_F(TorchTraceTest, DoesNotMatchPastAMissingKernel) {
  std::vector<std::string> kernels = GroupKernels(1);
  Add(TraceFile(0, 2, kernels));
  kernels.erase(kernels.begin() + 25);
  Add(TraceFile(1, 2, kernels));
  EXPECT_EQ(Read().at(1).operations.back().function, Function::kSendRecv);
}

TEST_F(TorchTraceTest, PairsMessagesAndHidesUnevenSizes) {
  Add(TraceFile(2, 4,
                {Kernel(10, 9, InGroup("send", 8, R"(, "Dst Rank": 3)")),
                 Kernel(50, 9, InGroup("all_to_allv", 100))}));
  Add(TraceFile(3, 4,
                {Kernel(12, 7, InGroup("recv", 8, R"(, "Src Rank": 2)")),
                 Kernel(55, 4, InGroup("all_to_allv", 700))}));
  const std::vector<Rank> ranks = Read();
  const auto summary = [&](size_t rank, size_t i) {
    const Operation& operation = ranks.at(rank).operations.at(i);
    return std::tuple(operation.function, operation.sequence, operation.peer, operation.bytes);
  };
  EXPECT_EQ(summary(0, 0), std::tuple(Function::kSend, 0, 1, 16));
  EXPECT_EQ(summary(1, 0), std::tuple(Function::kRecv, 0, 0, 16));
  EXPECT_EQ(summary(0, 1), std::tuple(Function::kAllToAll, 0, -1, 0));
  EXPECT_EQ(summary(1, 1), summary(0, 1));
}

TEST_F(TorchTraceTest, ReadsAroundDamage) {
  const std::string whole =
      TraceFile(0, 2,
                {Kernel(10, 5), TraceEvent("python_function", "print(\")", 11, 1), Kernel(20, 5),
                 Kernel(30, 5)});
  Add(whole.substr(0, whole.size() - 30));
  const Rank rank = Read().at(0);
  EXPECT_EQ(rank.operations.size(), 2);
  EXPECT_THAT(rank.notes, Contains(HasSubstr("trace0: the trace is cut short")));
  EXPECT_THAT(rank.notes, Contains(HasSubstr("trace0: skipped 1 damaged event")));
}

TEST_F(TorchTraceTest, NoticesZerosInPlaceOfAName) {
  std::string trace = TraceFile(0, 2, GroupKernels(1));
  const size_t name = trace.find("ncclDevKernel");
  Add(trace.replace(name, 8, 8, '\0'));
  const Rank rank = Read().at(0);
  EXPECT_EQ(rank.operations.size(), 29);
  EXPECT_THAT(rank.notes, Contains(HasSubstr("1 damaged event")));
}

TEST_F(TorchTraceTest, SaysWhenThereIsNothingToRead) {
  Add(TraceFile(0, 2, {TraceEvent("cpu_op", "aten::mm", 1, 1)}));
  Add(TraceFile(1, 2, {}));
  EXPECT_THAT(Read().at(0).notes, Contains(HasSubstr("trace0: the trace has no collectives")));
  ASSERT_EQ(problems.size(), 1);
  EXPECT_THAT(problems[0].what(), testing::ContainsRegex("trace1: .* has no events"));
}

}  // namespace
}  // namespace laggard
