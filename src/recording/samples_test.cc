#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "recording/reader.h"
#include "recording/sample_writer.h"
#include "recording/writer.h"
#include "support/files.h"

namespace laggard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr uint64_t kNoLimit = RecordingWriter::kNoLimit;

// These two are what the fixtures hold, so they never change.
NodeSample SampleAt(int64_t second) {
  return {.host_ns = 1'790'000'000'000'000'000 + second * 1'000'000'000,
          .devices = {{DeviceKind::kGpu, "", {5, "GPU-1f", "0000:9b:00.0"}},
                      {DeviceKind::kRank, "python", {}, 4242}},
          .readings = {{1, Metric::kCpuTimeNs, second << 40}, {0, Metric::kNumaNode, -1}},
          .labels = {{0, Property::kModel, "H100"}, {1, Property::kAllowedCpus, "0-7"}},
          .events = {{0, NodeEventKind::kXid, 79, true, 17, 2, "fell off the bus"}},
          .unreadable = {{0, CheckName::kLinks, "NVML timed out"}},
          .sees_xids = true};
}

Profile SampleProfile() {
  return {.kind = ProfileKind::kCpuBurst,
          .start_ns = 5,
          .end_ns = 9,
          .disturbing = true,
          .frames = {{FrameKind::kPython, "main", "train.py", 12}, {FrameKind::kNative, "read"}},
          .stacks = {{{0, 1}, 300, 3, true, true}, {{0}, 100, 1}},
          .notes = {"a note"}};
}

std::vector<std::string> FilesIn(const std::filesystem::path& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    paths.push_back(entry.path());
  return paths;
}

std::vector<NodeSample> ReadAll(NodeSource& source, std::vector<std::string>& notes) {
  std::vector<NodeSample> samples;
  for (NodeSample sample; source.Next(sample, notes);) samples.push_back(sample);
  return samples;
}

void ExpectTheSamples(const std::vector<std::string>& paths) {
  const OpenedRecordings opened = OpenRecordings(paths);
  EXPECT_THAT(opened.sources, IsEmpty());
  ASSERT_THAT(opened.nodes, SizeIs(1));
  EXPECT_EQ(opened.nodes[0]->node().host, "node07");
  NodeSample unlabelled = SampleAt(1);
  unlabelled.labels.clear();
  std::vector<std::string> notes;
  EXPECT_THAT(ReadAll(*opened.nodes[0], notes), ElementsAre(SampleAt(0), unlabelled));
  EXPECT_THAT(notes, IsEmpty());

  ASSERT_THAT(opened.profiles, SizeIs(1));
  ProfileSource& profiles = *opened.profiles[0];
  EXPECT_EQ(profiles.process().pid, 4242);
  for (int pass = 0; pass < 2; ++pass, profiles.Rewind()) {
    Profile profile;
    ASSERT_TRUE(profiles.Next(profile));
    EXPECT_EQ(profile, SampleProfile());
    EXPECT_FALSE(profiles.Next(profile));
  }
}

TEST(Samples, KeepEveryFieldAndCountOnceWhenGivenTwice) {
  const test::TempDir folder;
  NodeWriter node(folder.path(), "node07", kNoLimit);
  ASSERT_FALSE(node.Write(SampleAt(0)));
  ASSERT_FALSE(node.Write(SampleAt(1)));
  ASSERT_FALSE(ProfileWriter(folder.path(), {.host = "node07", .pid = 4242}, kNoLimit)
                   .Write(SampleProfile()));
  std::vector<std::string> paths = FilesIn(folder.path());
  ExpectTheSamples(paths);
  ExpectTheSamples({paths[0], paths[1], paths[0], paths[1]});
}

TEST(Samples, OfVersionOneOpen) {
  ExpectTheSamples({test::SourcePath("tests/fixtures/version-1-node.laggard"),
                    test::SourcePath("tests/fixtures/version-1-profile.laggard")});
}

TEST(Samples, KeepTheirLabelsWhenOldSegmentsAreRemoved) {
  const test::TempDir folder;
  NodeWriter writer(folder.path(), "node07", 8000);
  for (int second = 0; second < 700; ++second) {
    NodeSample sample = SampleAt(second);
    if (second > 0) sample.labels.clear();
    ASSERT_FALSE(writer.Write(sample));
  }
  std::vector<std::string> notes;
  const std::vector<NodeSample> samples =
      ReadAll(*OpenRecordings(FilesIn(folder.path())).nodes.at(0), notes);
  ASSERT_THAT(samples.size(), testing::AllOf(testing::Gt(10U), testing::Lt(100U)));
  EXPECT_EQ(samples.front().labels, SampleAt(0).labels);
  EXPECT_EQ(samples.back().readings, SampleAt(699).readings);
}

TEST(Samples, LoseOneToDamageAtAnyByteAndSaySo) {
  const test::TempDir folder;
  NodeWriter writer(folder.path() / "whole", "node07", kNoLimit);
  for (int second = 0; second < 3; ++second) ASSERT_FALSE(writer.Write(SampleAt(second)));
  const std::string whole = test::ReadFile(FilesIn(folder.path() / "whole").at(0));
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    std::vector<std::string> notes;
    const OpenedRecordings opened = OpenRecordings({folder.Write("damaged", damaged)});
    ASSERT_GE(ReadAll(*opened.nodes.at(0), notes).size(), 2U) << at;
    ASSERT_THAT(notes, ElementsAre(HasSubstr("damaged or cut off"))) << at;
  }
}

TEST(Samples, OfAProfileTooLargeForABlockComeInParts) {
  Profile large{.start_ns = 5, .end_ns = 9};
  for (uint32_t i = 0; i < 3000; ++i) {
    large.frames.push_back({FrameKind::kKernel, std::to_string(i) + std::string(1000, 'k')});
    large.stacks.push_back({{i}, i});
  }
  const test::TempDir folder;
  ASSERT_FALSE(ProfileWriter(folder.path(), {}, kNoLimit).Write(large));
  const OpenedRecordings opened = OpenRecordings(FilesIn(folder.path()));
  size_t stacks = 0;
  for (Profile part; opened.profiles.at(0)->Next(part); stacks += part.stacks.size()) {
    for (const StackTime& stack : part.stacks)
      ASSERT_EQ(part.frames.at(stack.frames.at(0)), large.frames.at(stack.ns));
  }
  EXPECT_EQ(stacks, 3000U);
}

TEST(Samples, OfNetworkSendsAreKeptWithTheOperations) {
  const test::TempDir folder;
  const Block written{.communicators = {{.size = 4}}, .network_sends = {{0, 3, 5, 6, 7, 8}}};
  ASSERT_FALSE(RecordingWriter(folder.path(), {}).Write(written));
  Block read;
  ASSERT_TRUE(OpenRecordings(FilesIn(folder.path())).sources.at(0)->Next(read, 1));
  EXPECT_EQ(read, written);
}

}  // namespace
}  // namespace laggard
