#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace laggard::mcp {

using Json = nlohmann::ordered_json;

inline constexpr size_t kMostAnswerBytes = 12'000;
inline constexpr size_t kMostErrorBytes = 2'000;
inline constexpr size_t kLeastTextBytes = 120;  // a text of this length is never cut

// The form of a tool's arguments or answer. Its schema is written from this, and its values are
// checked or cut by this, so the two cannot disagree.
struct Shape {
  enum class Type : uint8_t { kString, kInteger, kNumber, kBoolean, kArray, kObject };

  Type type = Type::kString;
  std::string name;  // within its object
  std::string about;
  bool nullable = false;
  bool optional = false;
  size_t most = 0;           // bytes of a string, or items of an array
  std::string how_to_see;    // the rest of an array; "{}" is the number that was shown
  std::vector<Shape> parts;  // an object's fields, or an array's one item

  Shape OrNull() &&;
  Shape Optional() &&;
};

using Fields = std::vector<Shape>;

Shape Text(std::string name, std::string about = "");
Shape Integer(std::string name, std::string about = "");
Shape Number(std::string name, std::string about = "");  // null in an answer, if it is not known
Shape Boolean(std::string name, std::string about = "");
Shape Object(std::string name, Fields fields);
Shape Texts(std::string name, size_t most, std::string how_to_see = "");
Shape Objects(std::string name, size_t most, Fields fields, std::string how_to_see = "");

Fields Joined(const std::vector<Fields>& groups);

Json InputSchema(const Fields& arguments);
Json OutputSchema(const Fields& answer);

// Throws std::invalid_argument, saying what is expected. Nulls are dropped, and a whole number
// that is given for a text, as a job's id may be, becomes one. No number is negative.
Json CheckedArguments(const Json& given, const Fields& arguments);

// Keeps the fields that `shape` names, and cuts lists and texts until the whole is within
// kMostAnswerBytes. Adds `left_out`, which says what was cut.
Json Fit(const Json& answer, const Fields& shape);

// Valid UTF-8 with no control characters, cut between words and ending in "…" if it is too long.
std::string Clipped(std::string_view text, size_t most_bytes);

}  // namespace laggard::mcp
