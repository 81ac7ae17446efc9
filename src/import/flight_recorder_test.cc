#include "import/flight_recorder.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "import/pickle.h"
#include "support/files.h"

namespace laggard {
namespace {

using namespace std::string_literals;

std::string Cause(const std::string& pickle) {
  try {
    ParsePickle(pickle);
  } catch (const DataError& error) {
    return error.what();
  }
  return "";
}

bool Holds(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

// {"a": [True, -2, 2**40, 1.5, None], "b": ("a",)}
const std::string kPickle =
    "\x80\x04}(\x8c\x01"
    "a\x94](\x88J\xfe\xff\xff\xff\x8a\x06\0\0\0\0\0\x01G\x3f\xf8\0\0\0\0\0\0NeX\x01\0\0\0bh\0\x85u."s;

TEST(Pickle, ReadsPlainData) {
  const DataTree tree = ParsePickle(kPickle);
  std::map<std::string, std::vector<DataTree::Value>> lists;
  tree.root().ForEachMember([&](std::string_view key, DataTree::Value list) {
    list.ForEachItem([&](DataTree::Value item) { lists[std::string(key)].push_back(item); });
  });
  const std::vector<DataTree::Value>& items = lists["a"];
  ASSERT_EQ(items.size(), 5);
  EXPECT_TRUE(items[0].IsTrue());
  EXPECT_EQ(items[1].Integer(), -2);
  EXPECT_EQ(items[2].Integer(), int64_t{1} << 40);
  EXPECT_EQ(items[3].Real(), 1.5);
  EXPECT_EQ(items[4].kind(), DataTree::Kind::kNull);
  EXPECT_EQ(lists["b"].at(0).Text(), "a");
}

TEST(Pickle, RefusesWhatWouldRunCode) {
  for (const char opcode : "cRbioP\x81\x82\x92\x93"s) {
    EXPECT_PRED2(Holds, Cause("\x80\x02NN"s + opcode + "."), "not plain data");
  }
}

TEST(Pickle, RefusesDamage) {
  for (size_t size = 0; size < kPickle.size(); ++size) {
    EXPECT_PRED2(Holds, Cause(kPickle.substr(0, size)), "cut off");
  }
  EXPECT_PRED2(Holds, Cause("\x80\x02\x8d" + std::string(8, '\xff')), "cut off");
  EXPECT_PRED2(Holds, Cause("\x80\x02h\x05."), "has not given");
  EXPECT_PRED2(Holds, Cause("\x80\x02NNa."), "do not fit");
  EXPECT_PRED2(Holds, Cause("\x80\x02]e."), "mark is missing");
  EXPECT_PRED2(Holds, Cause("\x80\x02](a."), "value is missing");
  EXPECT_PRED2(Holds, Cause("\x80\x02" + std::string(1000, '(')), "too deeply");
}

TEST(Pickle, LimitsMemoryAndRepeatedReading) {
  DataTree full;
  EXPECT_THROW(full.Charge(size_t{1} << 30), DataError);
  std::string cyclic = "\x80\x02]q\x01(";
  for (int i = 0; i < 10'000; ++i) cyclic += "h\x01";
  const DataTree tree = ParsePickle(cyclic + "e.");
  const auto read_list = [](DataTree::Value list) { list.ForEachItem([](DataTree::Value) {}); };
  EXPECT_THROW(tree.root().ForEachItem(read_list), DataError);
}

std::string Entry(int record, const std::string& name, int number, const std::string& more) {
  return fmt::format(R"({{"record_id":{},"profiling_name":"{}","collective_seq_id":{},"pg_id":1,
      "process_group":["5","tp"],"time_created_ns":{},"input_sizes":[[2,8]],"output_sizes":[[4,8]],
      "input_dtypes":["BFloat16"],"output_dtypes":["BFloat16"],{}}})",
                     record, name, number, 1000 + record, more);
}

std::string Dump(const std::string& entries, int last_completed = 0) {
  return fmt::format(R"({{"version":"2.10","pg_config":{{"5":{{"desc":"tp","ranks":"[2, 3]"}}}},
      "pg_status":{{"1":{{"last_enqueued_collective":"{0}","last_completed_collective":"{0}"}}}},
      "entries":[{1}]}})",
                     last_completed, entries);
}

const std::string kDone = R"("state":"completed")";
const std::string kOpen = R"("state":"scheduled")";

class FlightRecorderTest : public testing::Test {
 protected:
  void Open(const std::vector<std::pair<std::string, std::string>>& files) {
    std::vector<std::string> paths;
    paths.reserve(files.size());
    for (const auto& [name, content] : files) paths.push_back(dir_.Write(name, content));
    sources_ = OpenFlightRecorderDumps(paths, problems_);
  }
  Block BlockOf(size_t source) {
    Block block;
    EXPECT_TRUE(sources_.at(source)->Next(block, 100));
    return block;
  }

  test::TempDir dir_;
  std::vector<InputError> problems_;
  std::vector<std::unique_ptr<BlockSource>> sources_;
};

TEST_F(FlightRecorderTest, IsRecognisedByContent) {
  EXPECT_TRUE(IsFlightRecorderDump(Dump("")));
  EXPECT_TRUE(IsFlightRecorderDump("\x80\x02}(X\x09\0\0\0pg_config"s));
  EXPECT_FALSE(IsFlightRecorderDump(kPickle));
  EXPECT_FALSE(IsFlightRecorderDump(R"({"distributedInfo":{"pg_config":[],"version":1}})"));
}

TEST_F(FlightRecorderTest, GivesFinishedAndUnfinishedOperations) {
  Open({{"run7_rank_3.json",
         Dump(Entry(0, "nccl:_all_gather_base", 1, kDone) + "," +
              Entry(1, "nccl:all_reduce", 2,
                    kDone + R"(,"duration_ms":2.5,"time_discovered_completed_ns":9000000)") +
              "," + Entry(2, "nccl:_reduce_scatter_base", 3, kOpen + R"(,"retired":true)"))}});
  const Block block = BlockOf(0);
  EXPECT_EQ(sources_[0]->process().global_rank, 3);
  EXPECT_EQ(block.communicators.at(0).name, "tp:5");
  EXPECT_EQ(block.communicators.at(0).rank, 1);
  ASSERT_EQ(block.operations.size(), 2);
  EXPECT_EQ(block.operations[0], (Operation{.sequence = 1,
                                            .bytes = 64,
                                            .enqueue_ns = 1000,
                                            .function = Function::kAllGather,
                                            .data_type = DataType::kBfloat16}));
  EXPECT_EQ(block.operations[1].timing, Timing::kDurationOnly);
  EXPECT_EQ(block.operations[1].start_ns, 6'500'000);
  ASSERT_EQ(block.life->unfinished.size(), 1);
  EXPECT_EQ(block.life->unfinished[0].function, Function::kReduceScatter);
}

TEST_F(FlightRecorderTest, ABatchTakesTheStateOfItsClosingEntry) {
  const std::string p2p = R"(,"is_p2p":true,"p2p_seq_id":1)";
  Open({{"rank_2", Dump(Entry(0, "nccl:send 0->1", 0, kOpen + p2p) + "," +
                        Entry(1, "nccl:recv 0<-1", 0, kOpen + p2p) + "," +
                        Entry(2, "nccl:coalesced", 0, kDone + p2p))}});
  const Block block = BlockOf(0);
  ASSERT_EQ(block.operations.size(), 2);
  EXPECT_EQ(block.operations[1].function, Function::kRecv);
  EXPECT_EQ(block.operations[1].peer, 1);
  EXPECT_EQ(block.operations[1].sequence, 0);
  EXPECT_TRUE(block.life->unfinished.empty());
}

TEST_F(FlightRecorderTest, ARankWithNoEntriesHasItsCountFromTheStatus) {
  Open({{"d_2", Dump("", 40)}, {"d_3", Dump(Entry(900, "nccl:all_reduce", 41, kOpen))}});
  EXPECT_EQ(BlockOf(0).communicators.at(0).finished_below, 41);
}

TEST_F(FlightRecorderTest, SortsFilesIntoJobs) {
  Open(
      {{"a/host0/r2", Dump("")}, {"a/host1/r3", Dump("")}, {"b/x2", Dump("")}, {"b/y2", Dump("")}});
  std::vector<std::string> ids;
  ids.reserve(sources_.size());
  for (const auto& source : sources_) {
    ids.push_back(source->process().job_id.substr(dir_.path().native().size()));
  }
  EXPECT_EQ(ids, (std::vector<std::string>{"/a", "/a", "/b/x*", "/b/y*"}));
}

TEST_F(FlightRecorderTest, ABadFileCostsOnlyItself) {
  Open({{"rank_0", Dump("").substr(0, 60)},
        {"rank_1", Dump("{}")},
        {"unnumbered", Dump("")},
        {"rank_2", Dump("")}});
  EXPECT_EQ(sources_.size(), 1);
  ASSERT_EQ(problems_.size(), 3);
  EXPECT_PRED2(Holds, problems_[0].what(), "rank_0: the JSON is cut off");
  EXPECT_PRED2(Holds, problems_[1].what(), "lacks a valid process_group");
  EXPECT_PRED2(Holds, problems_[2].what(), "needs its rank in the file's name");
}

}  // namespace
}  // namespace laggard
