#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "base/hash.h"
#include "recording/fields.h"
#include "recording/frame.h"
#include "recording/messages.h"
#include "recording/operation_columns.h"
#include "recording/reader.h"
#include "recording/writer.h"
#include "support/files.h"
#include "support/read_source.h"

namespace laggard::recording {
namespace {

namespace fs = std::filesystem;
using test::ReadFile;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

// These two are what tests/fixtures/version-1.laggard holds, so they never change.
Process SampleProcess() {
  return {.host = "node07",
          .pid = 4242,
          .global_rank = 13,
          .world_size = 64,
          .slurm = {"alpha", "48211", "2", 3},
          .job_id = "run-1",
          .nccl_version = "2.30.7",
          .settings = {{"NCCL_ALGO", "Ring"}, {"NCCL_DEBUG", ""}},
          .input_kind = "Laggard recording",
          .kernel_events = false,
          .simulated = true};
}

Block SampleBlock() {
  constexpr int64_t kHostNs = 1'790'000'000'000'000'000;
  constexpr int64_t kGpuNs = 1'700'000'000'000'000'000;
  const Operation gather{.issue_order = 0,
                         .sequence = 41,
                         .bytes = 8 << 20,
                         .enqueue_ns = kHostNs,
                         .start_ns = kGpuNs + 1024,
                         .end_ns = kGpuNs + 99'008,
                         .batch = 1,
                         .function = Function::kAllGather,
                         .data_type = DataType::kInt8,
                         .algorithm = Algorithm::kPat,
                         .protocol = Protocol::kSimple,
                         .timing = Timing::kTrusted};
  const Operation send{.issue_order = 3,
                       .sequence = kUnknownSequence,
                       .bytes = 4,
                       .enqueue_ns = kHostNs - 5,
                       .communicator = 1,
                       .batch = 2,
                       .peer = 1,
                       .function = Function::kSend,
                       .data_type = DataType::kFloat8E5M2,
                       .timing = Timing::kDistrusted,
                       .in_graph = true,
                       .follows_gap = true};
  Operation stuck = gather;
  stuck.issue_order = 4;
  stuck.end_ns = 0;
  stuck.timing = Timing::kStarted;
  return {
      .communicators =
          {{0, 0xfedcba9876543210, "world", 64, 13, 8, 0, {5, "GPU-0011", "0000:4a:00.0"}},
           {1, 7, "", 2, 0, 0, 1, {}, true, 40}},
      .clocks = {{0, kHostNs, kGpuNs}, {1, kHostNs, -1}},
      .operations = {gather, send},
      .complete_up_to = 4,
      .ended = {{1, kHostNs + 9}},
      .life =
          SignOfLife{kHostNs + 10, 123, 456, 5, 2, {{Function::kBroadcast, 212}}, {stuck}, true},
      .notes = {"a note", "größer"}};
}

// Its times are noise, so it does not compress away.
Block NumberedBlock(uint64_t first, size_t count) {
  std::mt19937 random(first);
  Block block{.complete_up_to = first + count,
              .life = SignOfLife{.operations_issued = first + count}};
  if (first == 0) block.communicators = {{.id = 9, .size = 2}};
  for (uint64_t order = first; order < first + count; ++order) {
    const auto start_ns = static_cast<int64_t>(order << 32 | random());
    block.operations.push_back({.issue_order = order,
                                .sequence = order,
                                .start_ns = start_ns,
                                .end_ns = start_ns + 1,
                                .timing = Timing::kTrusted});
  }
  return block;
}

std::vector<uint64_t> Orders(const Block& block) {
  std::vector<uint64_t> orders;
  orders.reserve(block.operations.size());
  for (const Operation& operation : block.operations) orders.push_back(operation.issue_order);
  return orders;
}

void ExpectTheSample(const std::string& path) {
  const OpenedRecordings opened = OpenRecordings({path});
  ASSERT_THAT(opened.sources, SizeIs(1));
  EXPECT_EQ(opened.sources[0]->process(), SampleProcess());
  Block block;
  ASSERT_TRUE(opened.sources[0]->Next(block, 100));
  EXPECT_EQ(block, SampleBlock());
  EXPECT_FALSE(opened.sources[0]->Next(block, 100));
}

class Recording : public testing::Test {
 protected:
  static constexpr size_t kBlocks = 3;
  static constexpr size_t kOperationsEach = 20;

  std::string WriteSample() const {
    RecordingWriter writer(folder_, SampleProcess());
    EXPECT_FALSE(writer.Write(SampleBlock()));
    return writer.path();
  }

  // Returns the file's bytes, and notes where each block ends.
  std::string WriteNumberedBlocks() {
    RecordingWriter writer(folder_, SampleProcess());
    for (size_t i = 0; i < kBlocks; ++i) {
      EXPECT_FALSE(writer.Write(NumberedBlock(i * kOperationsEach, kOperationsEach)));
      block_ends_.push_back(fs::file_size(writer.path()));
    }
    writer.MarkEnd();
    return ReadFile(writer.path());
  }

  std::vector<std::string> Files() const {
    std::vector<std::string> paths;
    for (const auto& entry : fs::directory_iterator(folder_)) paths.push_back(entry.path());
    return paths;
  }

  // A file that cannot be opened gives its problem as a note.
  static Block ReadFiles(const std::vector<std::string>& paths) {
    const OpenedRecordings opened = OpenRecordings(paths);
    EXPECT_LE(opened.sources.size(), 1);
    Block whole = opened.sources.empty() ? Block{} : test::ReadToEnd(*opened.sources[0]);
    for (const RecordingProblem& problem : opened.problems) {
      whole.notes.emplace_back(problem.path).append(": ").append(problem.cause);
    }
    return whole;
  }

  Block ReadBytes(const std::string& bytes) const {
    return ReadFiles({temp_.Write("edited", bytes)});
  }

  const test::TempDir temp_;
  const std::string folder_ = temp_.path() / "recordings";
  std::vector<size_t> block_ends_;
};

TEST_F(Recording, KeepsEveryField) { ExpectTheSample(WriteSample()); }

TEST_F(Recording, OpensVersionOne) {
  ExpectTheSample(test::SourcePath("tests/fixtures/version-1.laggard"));
}

TEST_F(Recording, IsKnownByContentAndMayBeGzipped) {
  const std::string bytes = ReadFile(WriteSample());
  EXPECT_TRUE(IsRecording(bytes));
  EXPECT_TRUE(IsRecording("X" + bytes.substr(1)));
  EXPECT_FALSE(IsRecording("\x89PNG\r\n\x1a\n"));
  EXPECT_FALSE(IsRecording(""));

  const std::string path = temp_.path() / "any name";
  gzFile file = gzopen(path.c_str(), "w");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  ExpectTheSample(path);
}

TEST_F(Recording, KeepsAnyValuesInBlocksOfAnySize) {
  uint64_t draws = 0;
  const auto random = [&] { return HashCombine(0, ++draws); };
  const auto any = [&] { return random() % 4 == 0 ? random() % 3 - 1 : random(); };
  Block written = NumberedBlock(0, 5000);
  for (Operation& operation : written.operations) {
    operation.sequence = any();
    operation.bytes = any();
    operation.enqueue_ns = any();
    operation.start_ns = any();
    operation.end_ns = any();
    operation.batch = any();
    operation.peer = any();
    operation.function = static_cast<Function>(random() % kFunctionCount);
  }
  ASSERT_FALSE(RecordingWriter(folder_, {}).Write(written));

  const OpenedRecordings opened = OpenRecordings(Files());
  std::vector<Operation> read;
  for (Block block; opened.sources.at(0)->Next(block, 300);) {
    EXPECT_LE(block.operations.size(), 300);
    read.insert(read.end(), block.operations.begin(), block.operations.end());
    EXPECT_EQ(block.complete_up_to, read.size());
  }
  EXPECT_TRUE(read == written.operations);
}

TEST_F(Recording, CutAtAnyByteGivesAllWholeBlocksAndANote) {
  const std::string bytes = WriteNumberedBlocks();
  EXPECT_THAT(ReadBytes(bytes).notes, IsEmpty());
  for (size_t size = 0; size < bytes.size(); ++size) {
    const size_t whole = std::ranges::upper_bound(block_ends_, size) - block_ends_.begin();
    const Block read = ReadBytes(bytes.substr(0, size));
    ASSERT_EQ(Orders(read), Orders(NumberedBlock(0, whole * kOperationsEach))) << size;
    ASSERT_THAT(read.notes, ElementsAre(HasSubstr("cut off"))) << size;
  }
}

TEST_F(Recording, DamageAtAnyByteCostsOnlyItsBlockAndGivesANote) {
  const std::string bytes = WriteNumberedBlocks();
  const size_t first_history = bytes.rfind(kFrameMarker, block_ends_[0] - 1);
  for (size_t at = 0; at < bytes.size(); ++at) {
    SCOPED_TRACE(at);
    const size_t hit = at < first_history
                           ? kBlocks
                           : std::ranges::upper_bound(block_ends_, at) - block_ends_.begin();
    std::vector<Operation> expected;
    for (size_t i = 0; i < kBlocks; ++i) {
      if (i == hit) continue;
      Block block = NumberedBlock(i * kOperationsEach, kOperationsEach);
      block.operations.front().follows_gap = i == hit + 1;
      expected.insert(expected.end(), block.operations.begin(), block.operations.end());
    }
    std::string damaged = bytes;
    damaged[at] ^= 0x10;
    const Block read = ReadBytes(damaged);
    ASSERT_TRUE(read.operations == expected);
    ASSERT_THAT(read.notes, Contains(HasSubstr("edited: ")));
  }
}

TEST_F(Recording, FindsTheBlocksAfterOneThatLostItsMiddle) {
  std::string bytes = WriteNumberedBlocks();
  const Block read = ReadBytes(bytes.erase(block_ends_[0] + kFrameHeaderBytes + 5, 60));
  EXPECT_THAT(Orders(read), AllOf(SizeIs(40), Contains(19), Contains(40), Not(Contains(20))));
  EXPECT_THAT(read.notes, ElementsAre(HasSubstr("damaged")));
}

TEST_F(Recording, SkipsBlockTypesAndFieldsThatItDoesNotKnow) {
  std::string bytes = WriteNumberedBlocks();
  std::string unknown;
  AppendFrame(unknown, static_cast<BlockType>(999), std::string(3000, 'x'));
  bytes.insert(block_ends_[0], unknown).insert(kFileHeaderBytes, unknown);

  History history{kBlocks, EncodeOperations(NumberedBlock(60, 1).operations)};
  PutField(history.operations, 99, "a later column");
  std::string content = Encode(history);
  PutField(content, 99, "a later field");
  AppendFrame(bytes, BlockType::kHistory, content);
  AppendFrame(bytes, BlockType::kEnd, "");

  const Block read = ReadBytes(bytes);
  EXPECT_EQ(Orders(read), Orders(NumberedBlock(0, 61)));
  EXPECT_THAT(read.notes, IsEmpty());
}

TEST_F(Recording, SkipsNonsenseThatHasARightChecksum) {
  const std::string bytes = WriteNumberedBlocks();
  std::vector<Operation> stray = NumberedBlock(60, 1).operations;
  stray[0].communicator = 5;
  const std::array<std::pair<BlockType, std::string>, 4> blocks = {{
      {BlockType::kHistory, "\x02\x7f"},
      {BlockType::kHistory, Encode(History{kBlocks, "\x01\x01\x05"})},
      {BlockType::kHistory, Encode(History{kBlocks, EncodeOperations(stray)})},
      {BlockType::kCommunicators, Encode(CommunicatorList{{{.index = 1, .size = 2, .rank = 2}}})},
  }};
  for (const auto& [type, content] : blocks) {
    std::string edited = bytes;
    AppendFrame(edited, type, content);
    const Block read = ReadBytes(edited);
    EXPECT_THAT(read.operations, SizeIs(60));
    EXPECT_THAT(read.communicators, SizeIs(1));
    EXPECT_THAT(read.notes, Contains(AllOf(HasSubstr("edited: "), HasSubstr("skipped"))));
  }
}

TEST_F(Recording, ANewerVersionIsRefusedAndOtherFilesAreStillRead) {
  const std::string good = WriteSample();
  const std::string newer = temp_.Write(
      "newer", FileHeader(kFormatVersion + 1) + ReadFile(good).substr(kFileHeaderBytes));
  const OpenedRecordings opened = OpenRecordings({newer, good});
  EXPECT_THAT(opened.sources, SizeIs(1));
  ASSERT_THAT(opened.problems, SizeIs(1));
  EXPECT_EQ(opened.problems[0].path, newer);
  EXPECT_EQ(opened.problems[0].cause,
            "it has recording format 2, and this Laggard reads up to 1; use a newer Laggard");
}

TEST_F(Recording, TheDiskCapDropsTheOldestSegmentsAndKeepsIdentityAndTotals) {
  constexpr uint64_t kCapBytes = 32 << 10;
  constexpr uint64_t kTotal = 20000;
  {
    RecordingWriter writer(folder_, SampleProcess(), kCapBytes);
    for (uint64_t first = 0; first < kTotal; first += 100) {
      Block block = NumberedBlock(first, 100);
      if (first == 0) block.notes = {"said once, at the start"};
      if (first == 0) block.life->operations_lost = 7;
      if (first > 0) block.life.reset();
      ASSERT_FALSE(writer.Write(block));
      uint64_t bytes = 0;
      for (const std::string& path : Files()) bytes += fs::file_size(path);
      ASSERT_LE(bytes, kCapBytes);
    }
  }
  EXPECT_EQ(OpenRecordings(Files()).sources.at(0)->process(), SampleProcess());
  const Block read = ReadFiles(Files());
  const uint64_t kept = read.operations.size();
  ASSERT_THAT(kept, AllOf(testing::Gt(kCapBytes / 16), testing::Lt(kTotal)));
  EXPECT_EQ(Orders(read), Orders(NumberedBlock(kTotal - kept, kept)));
  EXPECT_TRUE(read.operations.front().follows_gap);
  EXPECT_EQ(read.communicators, NumberedBlock(0, 0).communicators);
  EXPECT_EQ(read.life->operations_lost, 7);
  EXPECT_THAT(read.notes, ElementsAre("said once, at the start", HasSubstr("LAGGARD_MAX_DISK_MB")));
}

TEST_F(Recording, AFileGivenTwiceIsReadOnce) {
  const std::string copy = temp_.Write("copy", WriteNumberedBlocks());
  const Block read = ReadFiles({copy, Files().at(0)});
  EXPECT_EQ(Orders(read), Orders(NumberedBlock(0, 60)));
  EXPECT_THAT(read.notes, IsEmpty());
}

TEST_F(Recording, AFailedWriteIsCountedAndItsCommunicatorsAreWrittenLater) {
  temp_.Write("recordings", "a file stands where the folder should be");
  RecordingWriter writer(folder_, {});
  EXPECT_EQ(writer.Write(NumberedBlock(0, 10)), std::errc::not_a_directory);
  fs::remove(folder_);
  EXPECT_FALSE(writer.Write(NumberedBlock(10, 2)));
  EXPECT_EQ(writer.operations_lost(), 10);
  const Block read = ReadFiles(Files());
  ASSERT_THAT(Orders(read), ElementsAre(10, 11));
  EXPECT_TRUE(read.operations.front().follows_gap);
}

TEST_F(Recording, AFollowerReadsAFileThatGrowsByteByByte) {
  const std::string bytes = WriteNumberedBlocks();
  RecordingFollower follower(temp_.path() / "live");
  std::vector<std::unique_ptr<BlockSource>> sources = follower.Poll().sources;
  size_t operations = 0;
  for (size_t size = 0; size <= bytes.size(); ++size) {
    temp_.Write("live/growing.laggard", bytes.substr(0, size));
    OpenedRecordings opened = follower.Poll();
    ASSERT_THAT(opened.problems, IsEmpty());
    std::ranges::move(opened.sources, std::back_inserter(sources));
    for (const auto& source : sources) {
      const Block read = test::ReadToEnd(*source);
      operations += read.operations.size();
      ASSERT_THAT(read.notes, IsEmpty()) << size;
    }
    const size_t whole = std::ranges::upper_bound(block_ends_, size) - block_ends_.begin();
    ASSERT_EQ(operations, whole * kOperationsEach) << size;
  }
}

TEST_F(Recording, AFollowerGoesOnIntoNewSegments) {
  RecordingWriter writer(folder_, {}, 16 << 10);
  ASSERT_FALSE(writer.Write(NumberedBlock(0, 100)));
  const std::string first_segment = writer.path();
  RecordingFollower follower(folder_);
  const OpenedRecordings opened = follower.Poll();
  for (uint64_t first = 0; first < 5000; first += 100) {
    const Block read = test::ReadToEnd(*opened.sources.at(0));
    ASSERT_EQ(Orders(read), Orders(NumberedBlock(first, 100)));
    ASSERT_THAT(read.notes, IsEmpty());
    ASSERT_FALSE(writer.Write(NumberedBlock(first + 100, 100)));
    ASSERT_THAT(follower.Poll().sources, IsEmpty());
  }
  EXPECT_FALSE(fs::exists(first_segment));
}

}  // namespace
}  // namespace laggard::recording
