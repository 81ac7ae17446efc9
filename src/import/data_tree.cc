#include "import/data_tree.h"

#include <simdjson.h>

#include <array>
#include <bit>
#include <cmath>

#include "base/parse_number.h"

namespace laggard {
namespace {

constexpr size_t kMostBytes = size_t{512} << 20;
constexpr size_t kStepsPerByte = 64;
constexpr size_t kFreeSteps = 1 << 20;

// simdjson has limited the depth.
DataTree::Id Copy(simdjson::dom::element element, DataTree& tree) {
  using Type = simdjson::dom::element_type;
  switch (element.type()) {
    case Type::ARRAY: {
      const DataTree::Id list = tree.AddContainer(DataTree::Kind::kList);
      for (const simdjson::dom::element item : simdjson::dom::array(element)) {
        tree.Append(list, std::array{Copy(item, tree)});
      }
      return list;
    }
    case Type::OBJECT: {
      const DataTree::Id dict = tree.AddContainer(DataTree::Kind::kDict);
      for (const auto [key, value] : simdjson::dom::object(element)) {
        tree.Append(dict, std::array{tree.AddText(key), Copy(value, tree)});
      }
      return dict;
    }
    case Type::INT64:
      return tree.AddInteger(int64_t(element));
    case Type::UINT64:
    case Type::DOUBLE:
      return tree.AddReal(double(element));
    case Type::STRING:
      return tree.AddText(std::string_view(element));
    case Type::BOOL:
      return tree.AddBool(bool(element));
    default:
      return DataTree::kNullId;
  }
}

}  // namespace

DataTree::DataTree() : nodes_(1) {}

void DataTree::Charge(size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > kMostBytes) throw DataError("its data would take more than 512 MiB of memory");
}

void DataTree::Visit(size_t steps) const {
  steps_ += steps;
  if (steps_ > kFreeSteps + kStepsPerByte * bytes_) {
    throw DataError("it refers to the same data far more often than any dump does");
  }
}

DataTree::Id DataTree::Add(Node node) {
  Charge(sizeof(Node));
  nodes_.push_back(node);
  return nodes_.size() - 1;
}

DataTree::Id DataTree::AddBool(bool value) { return Add({Kind::kBool, 0, value ? 1 : 0}); }
DataTree::Id DataTree::AddInteger(int64_t value) { return Add({Kind::kInteger, 0, value}); }

DataTree::Id DataTree::AddReal(double value) {
  return Add({Kind::kReal, 0, std::bit_cast<int64_t>(value)});
}

DataTree::Id DataTree::AddText(std::string_view text) {
  Charge(text.size());
  const Id id =
      Add({Kind::kText, static_cast<uint32_t>(text.size()), static_cast<int64_t>(text_.size())});
  text_ += text;
  return id;
}

DataTree::Id DataTree::AddContainer(Kind kind) {
  Charge(sizeof(std::vector<Id>));
  containers_.emplace_back();
  return Add({kind, 0, static_cast<int64_t>(containers_.size() - 1)});
}

void DataTree::Append(Id container, std::span<const Id> children) {
  Charge(children.size_bytes());
  std::vector<Id>& held = containers_[nodes_[container].payload];
  held.insert(held.end(), children.begin(), children.end());
}

std::optional<int64_t> DataTree::Value::Integer() const {
  if (kind() == Kind::kInteger || kind() == Kind::kBool) return tree_->nodes_[id_].payload;
  if (kind() != Kind::kReal) return ParseNumber<int64_t>(Text());
  const double real = *Real();
  if (real != std::trunc(real) || std::abs(real) >= 0x1p63) return std::nullopt;
  return static_cast<int64_t>(real);
}

std::optional<double> DataTree::Value::Real() const {
  if (kind() == Kind::kReal) return std::bit_cast<double>(tree_->nodes_[id_].payload);
  return Integer();
}

std::string_view DataTree::Value::Text() const {
  if (kind() != Kind::kText) return "";
  const Node& node = tree_->nodes_[id_];
  tree_->Visit(node.text_size);
  return std::string_view(tree_->text_).substr(node.payload, node.text_size);
}

std::string DataTree::Value::AsText() const {
  return kind() == Kind::kInteger ? std::to_string(*Integer()) : std::string(Text());
}

std::span<const DataTree::Id> DataTree::Value::Children(Kind wanted) const {
  if (kind() != wanted) return {};
  const std::vector<Id>& children = tree_->containers_[tree_->nodes_[id_].payload];
  tree_->Visit(children.size());
  return children;
}

std::vector<DataTree::Value> DataTree::Value::Items() const {
  std::vector<Value> items;
  for (const Id id : Children(Kind::kList)) items.push_back(tree_->At(id));
  return items;
}

std::vector<std::pair<DataTree::Value, DataTree::Value>> DataTree::Value::Entries() const {
  const std::span<const Id> children = Children(Kind::kDict);
  std::vector<std::pair<Value, Value>> entries;
  for (size_t i = 0; i + 1 < children.size(); i += 2) {
    entries.emplace_back(tree_->At(children[i]), tree_->At(children[i + 1]));
  }
  return entries;
}

DataTree::Value DataTree::Value::operator[](std::string_view key) const {
  const std::span<const Id> children = Children(Kind::kDict);
  // Of a key that is given twice, the last counts.
  for (size_t i = children.size(); i >= 2; i -= 2) {
    if (tree_->nodes_[children[i - 2]].text_size == key.size() &&
        tree_->At(children[i - 2]).Text() == key) {
      return tree_->At(children[i - 1]);
    }
  }
  return tree_->At(kNullId);
}

DataTree ParseJsonTree(std::string_view json) {
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  if (const auto error = parser.parse(json.data(), json.size()).get(root)) {
    throw DataError(std::string("the JSON is cut off or damaged (") +
                    simdjson::error_message(error) + ")");
  }
  DataTree tree;
  tree.set_root(Copy(root, tree));
  return tree;
}

std::string DecodeText(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) return std::string(text.substr(3));
  const bool big_endian = text.starts_with("\xFE\xFF");
  if (!big_endian && !text.starts_with("\xFF\xFE")) return std::string(text);
  std::string ascii;
  for (size_t i = 2; i + 1 < text.size(); i += 2) {
    const char low = text[big_endian ? i + 1 : i];
    const bool is_ascii = text[big_endian ? i : i + 1] == 0 && (low & 0x80) == 0;
    ascii += is_ascii ? low : '?';
  }
  return ascii;
}

}  // namespace laggard
