#include "base/text.h"

#include <gtest/gtest.h>

#include "support/command.h"

namespace laggard {
namespace {

TEST(Text, DurationsTakeTheUnitThatKeepsThemShort) {
  EXPECT_EQ(FormatDuration(0), "0 us");
  EXPECT_EQ(FormatDuration(250e-6), "250 us");
  EXPECT_EQ(FormatDuration(0.0015), "1.5 ms");
  EXPECT_EQ(FormatDuration(-0.015), "-15 ms");
  EXPECT_EQ(FormatDuration(4.24), "4.2 s");
  EXPECT_EQ(FormatDuration(9.96), "10 s");
  EXPECT_EQ(FormatDuration(119), "119 s");
  EXPECT_EQ(FormatDuration(720), "12 min");
  EXPECT_EQ(FormatDuration(7200), "2.0 h");
  EXPECT_EQ(FormatDuration(3 * 86400), "3.0 days");
}

TEST(Text, SizesAreInPowersOfTwo) {
  EXPECT_EQ(FormatBytes(0), "0 B");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(FormatBytes(64 << 20), "64 MiB");
  EXPECT_EQ(FormatBytes(UINT64_MAX), "16777216 TiB");
}

TEST(Text, CountsAndShares) {
  EXPECT_EQ(FormatCount(999), "999");
  EXPECT_EQ(FormatCount(100'000), "100,000");
  EXPECT_EQ(FormatCount(1'234'567), "1,234,567");
  EXPECT_EQ(FormatPercent(0.045), "4.5%");
  EXPECT_EQ(FormatPercent(0.294), "29%");
  EXPECT_EQ(Plural(0, "rank"), "0 ranks");
  EXPECT_EQ(Plural(1, "rank"), "1 rank");
  EXPECT_EQ(Plural(1024, "rank"), "1,024 ranks");
}

TEST(Text, RunsOfThreeOrMoreBecomeRanges) {
  EXPECT_EQ(FormatNumberRanges({}), "");
  EXPECT_EQ(FormatNumberRanges({15, 8, 10, 9, 14, 9, 0}), "0, 8-10, 14, 15");
}

TEST(Text, ALongListSaysHowManyAreLeftOut) {
  EXPECT_EQ(FormatList({"a", "b"}, 2), "a, b");
  EXPECT_EQ(FormatList({"a", "b", "c", "d"}, 2), "a, b and 2 more");
}

TEST(Text, OnlyControlCharactersAreReplaced) {
  EXPECT_EQ(Printable("a\x1b[2J\r\n\x7f"), "a?[2J???");
  EXPECT_EQ(Printable(std::string_view("a\0b", 3)), "a?b");
  EXPECT_EQ(Printable("\u009b2J"), "?2J");
  EXPECT_EQ(Printable("nœud · 节点"), "nœud · 节点");
}

TEST(Text, AShellReadsAWordBackAsItWas) {
  EXPECT_EQ(ShellWord("GPU-1f/a.b"), "GPU-1f/a.b");
  for (const std::string word :
       {"", "two words", "it's", "$HOME", "`echo x`", "a;b", "*", "~", "a\\b", "a\nb", "\"é\""}) {
    EXPECT_EQ(test::RunCommand({"/bin/sh", "-c", "printf '<%s>' " + ShellWord(word) + " end"}).out,
              "<" + word + "><end>");
  }
}

}  // namespace
}  // namespace laggard
