#include "import/json_value.h"

#include <gtest/gtest.h>

namespace laggard {
namespace {

// Reads every part: {"a": [1, "b"]} gives "a=1 <b> ; ; ".
void Spell(JsonValue value, std::string& text) {
  const auto add_item = [&](JsonValue item) { Spell(item, text); };
  const auto add_member = [&](JsonKey key, JsonValue member) {
    Spell(member, text.append(key).append("="));
  };
  if (value.ForEachItem(add_item) || value.ForEachMember(add_member)) {
    text += "; ";
  } else if (const std::optional<int64_t> number = value.Integer()) {
    text += std::to_string(*number) + " ";
  } else {
    text.append("<").append(value.is_text() ? value.Text() : value.Raw()).append("> ");
  }
}

// Or the cause of failure.
std::string Spelt(const std::string& json) try {
  std::string text;
  JsonDocument(json).ReadWhole([&](JsonValue root) { Spell(root, text); });
  return text;
} catch (const DataError& error) {
  return error.what();
}

TEST(JsonDocument, ReadsWholeNumbersHoweverTheyAreWritten) {
  EXPECT_EQ(Spelt(R"([0, -7, "12", 3.0, 4e2, true, false, 9223372036854775807])"),
            "0 -7 12 3 400 1 0 9223372036854775807 ; ");
  EXPECT_EQ(Spelt("[1.5, null, 9223372036854775808, 18446744073709551617, NaN]"),
            "<1.5> <null> <9223372036854775808> <18446744073709551617> <NaN> ; ");
}

TEST(JsonDocument, UndoesEscapesAtAnyPlace) {
  for (size_t length = 0; length < 40; ++length) {
    const std::string start(length, 'x');
    EXPECT_EQ(Spelt('"' + start + R"(\"\\\n\u00e9\ud83d\ude00\ud83d C:\dir\\")"),
              "<" + start + "\"\\\né😀\ufffd C:\\dir\\> ");
  }
}

TEST(JsonDocument, PassesOverWhatIsNotAskedFor) {
  std::string keys;
  JsonDocument(R"( {"a": {"x": ["}\"]"]}, "b": -1.5e3, "c": "\\", "d": [], } )")
      .ReadWhole([&](JsonValue root) {
        root.ForEachMember([&](JsonKey key, JsonValue) { keys += key; });
      });
  EXPECT_EQ(keys, "abcd");
}

TEST(JsonDocument, SaysWhereItIsDamaged) {
  const std::string json = "{\r\n\t\"a long enough key\": [1, -2.5, \"t\\\"\", null],\n \"b\": {}}";
  EXPECT_EQ(Spelt(json), "a long enough key=1 <-2.5> <t\"> <null> ; b=; ; ");
  for (size_t size = 0; size < json.size(); ++size) {
    EXPECT_EQ(Spelt(json.substr(0, size)), "the JSON is cut off") << size;
  }
  for (const char* damaged :
       {"[1\n  2]", "{\n  'a': 1}", "[\n  True]", "[1\n, ,2]", "{\"a\"\n  1}", "{}\n  x"}) {
    EXPECT_EQ(Spelt(damaged), "the JSON is damaged at line 2, column 3") << damaged;
  }
  EXPECT_EQ(Spelt("[\"a\n\"]"), "the JSON is damaged at line 1, column 4");
}

}  // namespace
}  // namespace laggard
