#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "import/data_error.h"

namespace laggard {

// Plain data from a pickle. Values refer to each other by number, so sharing and
// cycles cost nothing and no depth can overflow the stack. Building one throws DataError beyond a
// limit on memory, and reading one throws it when shared values would make the work endless.
class DataTree {
 public:
  using Id = uint32_t;
  enum class Kind : uint8_t { kNull, kBool, kInteger, kReal, kText, kList, kDict };

  // A value in a tree. Asking for what it does not hold gives nothing.
  class Value {
   public:
    Kind kind() const { return tree_->nodes_[id_].kind; }
    std::optional<int64_t> Integer() const;  // also from its decimal text, and from a bool
    std::optional<double> Real() const;      // also from an integer
    bool IsTrue() const { return Integer().value_or(0) != 0; }
    std::string_view Text() const;
    std::string AsText() const;  // an integer too, in decimal

    // Calls `visit(item)`, or returns false if this is no list.
    template <typename Visit>
    bool ForEachItem(const Visit& visit) const {
      for (const Id id : Children(Kind::kList)) visit(tree_->At(id));
      return kind() == Kind::kList;
    }

    // Calls `visit(key, value)`, with the key as text.
    template <typename Visit>
    void ForEachMember(const Visit& visit) const {
      const std::span<const Id> children = Children(Kind::kDict);
      for (size_t i = 0; i + 1 < children.size(); i += 2) {
        const Value key = tree_->At(children[i]);
        const std::string number = key.kind() == Kind::kInteger ? key.AsText() : "";
        visit(number.empty() ? key.Text() : number, tree_->At(children[i + 1]));
      }
    }

   private:
    friend class DataTree;
    Value(const DataTree* tree, Id id) : tree_(tree), id_(id) {}
    std::span<const Id> Children(Kind wanted) const;

    const DataTree* tree_;
    Id id_;
  };

  static constexpr Id kNullId = 0;

  DataTree();

  Id AddBool(bool value);
  Id AddInteger(int64_t value);
  Id AddReal(double value);
  Id AddText(std::string_view text);
  Id AddContainer(Kind kind);
  // A dict takes its keys and values in turn.
  void Append(Id container, std::span<const Id> children);
  // Counts memory that a parser holds beside the tree.
  void Charge(size_t bytes);

  Value At(Id id) const { return {this, id}; }
  Value root() const { return At(root_); }
  void set_root(Id root) { root_ = root; }

 private:
  struct Node {
    Kind kind = Kind::kNull;
    uint32_t text_size = 0;
    int64_t payload = 0;  // the number's bits, or a place in `text_` or `containers_`
  };

  Id Add(Node node);
  void Visit(size_t steps) const;

  std::vector<Node> nodes_;
  std::vector<std::vector<Id>> containers_;
  std::string text_;
  Id root_ = kNullId;
  size_t bytes_ = 0;
  mutable size_t steps_ = 0;
};

}  // namespace laggard
