#include "report/timeline_writer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>

#include "base/duckdb.h"
#include "base/file_descriptor.h"
#include "base/staged_file.h"
#include "support/files.h"

namespace laggard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The last value of each field of a protobuf message, and all of its field 1.
struct Decoded {
  std::map<uint64_t, uint64_t> numbers;
  std::map<uint64_t, std::string_view> bytes;
  std::vector<std::string_view> firsts;

  explicit Decoded(std::string_view message) {
    const auto varint = [&] {
      uint64_t value = 0;
      for (int shift = 0;; shift += 7) {
        const auto byte = static_cast<uint8_t>(message.at(0));
        message.remove_prefix(1);
        value |= uint64_t{byte & 0x7fU} << shift;
        if (byte < 0x80) return value;
      }
    };
    while (!message.empty()) {
      const uint64_t tag = varint();
      const uint64_t value = numbers[tag >> 3] = varint();
      if ((tag & 7) == 0) continue;
      bytes[tag >> 3] = message.substr(0, value);
      if (tag >> 3 == 1) firsts.push_back(bytes[1]);
      message = message.substr(value);
    }
  }
};

// Each track's path of names, with its events as "name@start", "end@time" or "name!time".
std::map<std::string, std::string> EventsByTrack(std::string_view trace) {
  std::map<uint64_t, std::string> tracks;
  std::map<std::string, std::string> events;
  for (const std::string_view bytes : Decoded(trace).firsts) {
    Decoded packet(bytes);
    if (packet.bytes.contains(60)) {
      Decoded track(packet.bytes[60]);
      tracks[track.numbers[1]] = fmt::format("{}/{}", tracks[track.numbers[5]], track.bytes[2]);
      continue;
    }
    Decoded event(packet.bytes.at(11));
    events[tracks.at(event.numbers[11])] +=
        fmt::format("{}{}{} ", event.numbers[9] == 2 ? "end" : event.bytes[23],
                    event.numbers[9] == 3 ? '!' : '@', packet.numbers[8]);
  }
  return events;
}

class TimelineWriterTest : public testing::Test {
 protected:
  uint64_t Write(std::unique_ptr<TimelineWriter> (*make)(const std::string&)) {
    const std::vector<AlignedOperation> operations = {
        {0xab, 7, 1024, 90, 100, 200, 30, -1, Function::kAllReduce, DataType::kFloat32,
         Timing::kTrusted},
        {.start_ns = 200, .function = Function::kBarrier, .timing = Timing::kStarted},
        {.start_ns = 150, .end_ns = 250, .peer = 1, .function = Function::kSend},
        {.enqueue_ns = 300, .function = Function::kBroadcast},
        {.sequence = kUnknownSequence, .function = Function::kReduce}};
    const StagedFile file(output_);
    const auto writer = make(file.path());
    writer->Add("j", {0, "n'\xff", 10, {3}}, operations);
    writer->Add("j", {1}, std::span(operations).subspan(2, 1));
    const uint64_t written = writer->Finish();
    file.Commit();
    return written;
  }

  test::TempDir folder_;
  std::filesystem::path output_ = folder_.path() / "it's [a]*.out";
};

TEST_F(TimelineWriterTest, PerfettoSplitsWaitFromTransferAndPutsOverlapsOnOtherTracks) {
  EXPECT_EQ(Write(MakePerfettoWriter), 5);
  const std::string rank = "/job j/rank 0 · n'\ufffd · GPU 3/";
  const std::map<std::string, std::string> expected = {
      {rank + "operations 1",
       "AllReduce@100 wait@100 end@130 transfer@130 end@200 end@200 Barrier@200 "},
      {rank + "operations 2", "Send@150 end@250 "},
      {rank + "issued, no GPU time", "Broadcast!300 "},
      {"/job j/rank 1/operations 1", "Send@150 end@250 "}};
  EXPECT_EQ(EventsByTrack(test::ReadFile(output_)), expected);
}

TEST_F(TimelineWriterTest, ParquetHasARowForEachOperationWithNullForTheUnknown) {
  EXPECT_EQ(Write(MakeParquetWriter), 6);
  const FileDescriptor file(open(output_.c_str(), O_RDONLY));
  std::vector<std::string> lines;
  DuckDb().Query(
      fmt::format("SELECT concat_ws(' ', *COLUMNS(*)) FROM read_parquet('{}')", file.path()),
      [&](const DuckDb::Rows& rows) {
        for (size_t i = 0; i < rows.size(); ++i) lines.emplace_back(rows.Text(i, 0));
      });
  const std::string rank = "j 0 n'\ufffd 10 3 ";
  EXPECT_THAT(lines,
              ElementsAre(rank + "0xab AllReduce 7 1024 float32 trusted 90 100 200 30 70",
                          rank + "0x0 Barrier 0 started 200", rank + "0x0 Send 0 1 untimed 150 250",
                          rank + "0x0 Broadcast 0 untimed 300", rank + "0x0 Reduce untimed",
                          "j 1 0x0 Send 0 1 untimed 150 250"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST(DuckDb, SaysWhatToInstallWhenItsLibraryIsMissing) {
  EXPECT_THAT([] { DuckDb("", "libduckdb-absent.so").EndAppending(); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("install libduckdb")));
}

TEST(DuckDb, FetchesNoExtensions) {
  std::string settings;
  DuckDb().Query(
      "SELECT current_setting('autoinstall_known_extensions') || ' ' ||"
      " current_setting('autoload_known_extensions')",
      [&](const DuckDb::Rows& rows) { settings = rows.Text(0, 0); });
  EXPECT_EQ(settings, "false false");
}

}  // namespace
}  // namespace laggard
