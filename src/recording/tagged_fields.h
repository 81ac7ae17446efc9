#pragma once

// Turns structs into fields and back. A Schema has `VisitFields(message, field)`, which lists each
// struct's tags, and may have `Pack` and `Unpack` for types that it stores in a way of its own.

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "recording/fields.h"

namespace laggard::recording {

template <typename Message, typename Type>
concept Is = std::same_as<std::remove_const_t<Message>, Type>;

template <typename Value>
inline constexpr bool kIsOptional = false;
template <typename Value>
inline constexpr bool kIsOptional<std::optional<Value>> = true;

template <typename Value>
inline constexpr bool kIsVector = false;
template <typename Value>
inline constexpr bool kIsVector<std::vector<Value>> = true;

template <typename Schema>
class TaggedFields {
 public:
  template <typename Value>
  static std::string Content(const Value& value) {
    std::string out;
    if constexpr (std::same_as<Value, std::string>) {
      out = value;
    } else if constexpr (kIsPacked<Value>) {
      out = Schema::Pack(value);
    } else if constexpr (std::signed_integral<Value>) {
      PutVarint(out, ZigZag(static_cast<uint64_t>(value)));
    } else if constexpr (std::is_scalar_v<Value>) {
      PutVarint(out, static_cast<uint64_t>(value));
    } else {
      Schema::VisitFields(value, [&](uint64_t tag, const auto& member) { Put(out, tag, member); });
    }
    return out;
  }

  template <typename Value>
  static void Take(std::string_view content, Value& value) {
    if constexpr (kIsOptional<Value>) {
      Take(content, value.emplace(typename Value::value_type{}));
    } else if constexpr (requires { Schema::Unpack(content, value); }) {
      Schema::Unpack(content, value);
    } else if constexpr (kIsVector<Value>) {
      Take(content, value.emplace_back());
    } else if constexpr (std::same_as<Value, std::string>) {
      value = content;
    } else if constexpr (std::signed_integral<Value>) {
      value = static_cast<Value>(UnZigZag(Cursor(content).Varint()));
    } else if constexpr (std::is_scalar_v<Value>) {
      value = static_cast<Value>(Cursor(content).Varint());
    } else {
      Cursor fields(content);
      uint64_t found = 0;
      for (std::string_view field; fields.NextField(found, field);) {
        Schema::VisitFields(value, [&](uint64_t tag, auto& member) {
          if (tag == found) Take(field, member);
        });
      }
    }
  }

 private:
  template <typename Value>
  static constexpr bool kIsPacked =
      kIsVector<Value> && requires(const Value& value) { Schema::Pack(value); };

  // A list that is not packed is its field repeated.
  template <typename Value>
  static void Put(std::string& out, uint64_t tag, const Value& value) {
    if constexpr (kIsOptional<Value>) {
      if (value) Put(out, tag, *value);
    } else if constexpr (kIsVector<Value> && !kIsPacked<Value>) {
      for (const auto& item : value) Put(out, tag, item);
    } else {
      PutField(out, tag, Content(value));
    }
  }
};

}  // namespace laggard::recording
