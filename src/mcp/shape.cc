#include "mcp/shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "base/parse_number.h"
#include "base/text.h"
#include "report/labels.h"

namespace laggard::mcp {
namespace {

using enum Shape::Type;

constexpr size_t kMostTextBytes = 600;
constexpr double kMostArgument = std::numeric_limits<int32_t>::max();
constexpr std::string_view kEllipsis = "…";

const char* TypeName(Shape::Type type) {
  return std::array{"string", "integer", "number", "boolean", "array", "object"}.at(
      static_cast<size_t>(type));
}

Json SchemaOf(const Shape& shape, bool is_input) {
  Json schema = {{"type", TypeName(shape.type)}};
  if (shape.nullable && !is_input) schema["type"] = Json::array({TypeName(shape.type), "null"});
  if (!shape.about.empty()) schema["description"] = shape.about;
  if (is_input && (shape.type == kInteger || shape.type == kNumber)) schema["minimum"] = 0;
  if (shape.type == kArray) {
    schema["items"] = SchemaOf(shape.parts.front(), is_input);
    if (is_input) schema["maxItems"] = shape.most;
  }
  if (shape.type != kObject) return schema;
  for (const Shape& field : shape.parts)
    schema["properties"][field.name] = SchemaOf(field, is_input);
  for (const Shape& field : shape.parts) {
    if (!field.optional) schema["required"].push_back(field.name);
  }
  if (is_input) schema["additionalProperties"] = false;
  return schema;
}

Json Checked(const Json& value, const Shape& shape, const std::string& name) {
  const auto expected = [&](const std::string& what) {
    return std::invalid_argument(fmt::format("`{}` must be {}", name, what));
  };
  if (shape.type == kBoolean) {
    if (!value.is_boolean()) throw expected("true or false");
    return value;
  }
  if (shape.type == kString) {
    if (value.is_number_integer()) return value.dump();
    if (!value.is_string() || value.get<std::string>().size() > shape.most)
      throw expected(fmt::format("a string of at most {} bytes", shape.most));
    return value;
  }
  if (shape.type == kArray) {
    if (!value.is_array() || value.size() > shape.most)
      throw expected(fmt::format("an array of at most {} items", shape.most));
    Json items = Json::array();
    for (const Json& item : value) items.push_back(Checked(item, shape.parts.front(), name + "[]"));
    return items;
  }
  const bool whole = shape.type == kInteger;
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > kMostArgument || (whole && number != std::floor(number)))
    throw expected(
        fmt::format("{} from 0 to {}", whole ? "an integer" : "a number", kMostArgument));
  return whole ? Json(static_cast<int32_t>(number)) : value;
}

// To four figures, or to a thousandth where that is more, as a time of day needs.
Json Rounded(double number) {
  if (!std::isfinite(number)) return nullptr;
  const std::string text =
      std::abs(number) < 1 ? fmt::format("{:.4g}", number) : fmt::format("{:.3f}", number);
  return ParseNumber<double>(text).value_or(number);
}

// One try at cutting an answer, with each bound divided by `divisor`.
class Cutter {
 public:
  explicit Cutter(size_t divisor) : divisor_(divisor) {}

  Json Answer(const Json& answer, const Fields& shape) && {
    Json cut = CutObject(answer, shape, "");
    if (texts_cut_ > 0) {
      left_out_.push_back(
          fmt::format("The end of {}, at \"{}\". Do not run a command that was cut.",
                      Plural(texts_cut_, "long text"), kEllipsis));
    }
    cut["left_out"] = left_out_;
    return cut;
  }

 private:
  Json CutObject(const Json& value, const Fields& fields, const std::string& prefix) {
    Json object = Json::object();
    for (const Shape& field : fields) {
      if (const auto found = value.find(field.name); found != value.end())
        object[field.name] = Cut(*found, field, prefix + field.name);
    }
    return object;
  }

  Json CutArray(const Json& value, const Shape& shape, const std::string& path) {
    const size_t shown = std::min(value.size(), std::max<size_t>(shape.most / divisor_, 1));
    if (shown < value.size()) {
      const std::string how = fmt::format(fmt::runtime(shape.how_to_see), shown);
      left_out_.push_back(fmt::format("{}: {} more{}{}.", path, value.size() - shown,
                                      how.empty() ? "" : "; ", how));
    }
    Json items = Json::array();
    for (size_t i = 0; i < shown; ++i)
      items.push_back(Cut(value[i], shape.parts.front(), fmt::format("{}[{}]", path, i)));
    return items;
  }

  Json Cut(const Json& value, const Shape& shape, const std::string& path) {
    if (value.is_object()) return CutObject(value, shape.parts, path + ".");
    if (value.is_array()) return CutArray(value, shape, path);
    if (value.is_number_float()) return Rounded(value.get<double>());
    if (!value.is_string()) return value;
    std::string text =
        Clipped(value.get<std::string>(), std::max(shape.most / divisor_, kLeastTextBytes));
    texts_cut_ += text.ends_with(kEllipsis);
    return text;
  }

  size_t divisor_;
  size_t texts_cut_ = 0;
  std::vector<std::string> left_out_;
};

}  // namespace

Shape Shape::OrNull() && {
  nullable = true;
  return std::move(*this);
}

Shape Shape::Optional() && {
  optional = true;
  return std::move(*this);
}

Shape Text(std::string name, std::string about) {
  return {.name = std::move(name), .about = std::move(about), .most = kMostTextBytes};
}

Shape Integer(std::string name, std::string about) {
  return {kInteger, std::move(name), std::move(about)};
}

Shape Number(std::string name, std::string about) {
  return Shape{kNumber, std::move(name), std::move(about)}.OrNull();
}

Shape Boolean(std::string name, std::string about) {
  return {kBoolean, std::move(name), std::move(about)};
}

Shape Object(std::string name, Fields fields) {
  return {.type = kObject, .name = std::move(name), .parts = std::move(fields)};
}

Shape Texts(std::string name, size_t most, std::string how_to_see) {
  return {.type = kArray,
          .name = std::move(name),
          .most = most,
          .how_to_see = std::move(how_to_see),
          .parts = {Text("")}};
}

Shape Objects(std::string name, size_t most, Fields fields, std::string how_to_see) {
  Shape shape = Texts(std::move(name), most, std::move(how_to_see));
  shape.parts = {Object("", std::move(fields))};
  return shape;
}

Fields Joined(const std::vector<Fields>& groups) {
  Fields all;
  for (const Fields& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Json InputSchema(const Fields& arguments) { return SchemaOf(Object("", arguments), true); }

Json OutputSchema(const Fields& answer) {
  Shape left_out = Texts("left_out", 0);
  left_out.about = "What was cut to keep the answer short, and how to see it";
  return SchemaOf(Object("", Joined({answer, {left_out}})), false);
}

Json CheckedArguments(const Json& given, const Fields& arguments) {
  std::vector<std::string> names;
  for (const Shape& argument : arguments) names.push_back(argument.name);
  for (const auto& item : given.items()) {
    if (std::ranges::count(names, item.key()) > 0) continue;
    throw std::invalid_argument(fmt::format("unknown argument `{}`; this tool takes {}",
                                            Clipped(item.key(), kLeastTextBytes),
                                            FormatList(names)));
  }
  Json checked = Json::object();
  for (const Shape& argument : arguments) {
    if (const auto found = given.find(argument.name); found != given.end() && !found->is_null()) {
      checked[argument.name] = Checked(*found, argument, argument.name);
    } else if (!argument.optional) {
      throw std::invalid_argument(
          fmt::format("`{}` is missing. {}", argument.name, argument.about));
    }
  }
  return checked;
}

Json Fit(const Json& answer, const Fields& shape) {
  constexpr size_t kLastDivisor = 32;  // leaves one item of every list
  for (size_t divisor = 1;; divisor *= 2) {
    Json cut = Cutter(divisor).Answer(answer, shape);
    if (divisor == kLastDivisor || cut.dump().size() <= kMostAnswerBytes) return cut;
  }
}

std::string Clipped(std::string_view text, size_t most_bytes) {
  std::string clean = ValidUtf8(Printable(text));
  if (clean.size() <= most_bytes) return clean;
  size_t end = most_bytes - kEllipsis.size();
  if (const size_t gap = clean.find_last_of(" ,", end - 1);
      gap != std::string::npos && gap > end / 2) {
    end = gap + 1;
  }
  while ((static_cast<unsigned char>(clean[end]) & 0xc0) == 0x80) --end;
  return clean.substr(0, end).append(kEllipsis);
}

}  // namespace laggard::mcp
