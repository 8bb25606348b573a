// What a template computes with: Python's values, as far as a template can tell.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gradloom::text::jinja {

enum class Kind : uint8_t {
  kAbsent,  // An argument that was left out, or a variable that its scope has not set. No template sees it.
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kUnsigned,  // One of JSON's integers from 2^63 on, which can be printed but not computed with.
  kFloat,
  kString,
  kList,
  kTuple,
  kView,   // The keys, values or items of a dict.
  kRange,  // It points at its start and its step.
  kDict,
  kGenerator,  // It points at the list of what it has yet to give.
  kNamespace,  // It points at a dict.
  kLoop,
  kMacro,
  kFunction,
  kMethod,
};

struct Value;
struct Entry;
using Items = std::span<const Value>;

// It owns nothing, but points into the template, its variables or the workspace. So copies and slices cost nothing, and
// no destructor can recurse.
struct Value {
  Value() = default;
  Value(std::same_as<bool> auto truth) : kind(Kind::kBool), integer(truth) {}
  Value(std::signed_integral auto number) : kind(Kind::kInteger), integer(number) {}
  Value(std::same_as<double> auto number) : kind(Kind::kFloat), real(number) {}
  Value(std::string_view text) : Value(Kind::kString, text.data(), std::ssize(text)) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(const std::string&) = delete;
  Value(Kind kind, const void* data, int64_t size = 0) : kind(kind), size(size), data(data) {}

  static Value none() { return {Kind::kNone, nullptr}; }
  // `name` says what was looked for.
  static Value undefined(std::string_view name) { return {Kind::kUndefined, name.data(), std::ssize(name)}; }

  bool is(std::same_as<Kind> auto... kinds) const { return ((kind == kinds) || ...); }
  bool is_integral() const { return is(Kind::kBool, Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  // Python's methods take None for an argument that is left out.
  bool is_given() const { return !is(Kind::kAbsent, Kind::kNone); }
  Value otherwise(Value fallback) const { return is(Kind::kAbsent) ? fallback : *this; }
  bool truth() const;

  // These fail on a value of another kind.
  int64_t as_integer() const;
  double as_float() const;
  std::string_view as_string() const;
  [[noreturn]] void unexpected(std::string_view expected) const;

  // These trust the kind.
  std::string_view text() const { return {static_cast<const char*>(data), static_cast<size_t>(size)}; }
  Items items() const { return {static_cast<const Value*>(data), static_cast<size_t>(size)}; }
  std::span<const Entry> entries() const;
  template <class T>
  T& target() const {
    return *static_cast<T*>(const_cast<void*>(data));
  }

  Kind kind = Kind::kAbsent;
  // The filter `safe` marks a string, and `+` then escapes the HTML in whatever is added to it.
  bool is_markup = false;
  // Which item of the variable `messages` this is, if any.
  int32_t message = -1;
  int64_t size = 0;
  union {
    int64_t integer = 0;
    double real;
    const void* data;
  };
};

struct Entry {
  Value key;
  Value value;
};

inline std::span<const Entry> Value::entries() const {
  return {static_cast<const Entry*>(data), static_cast<size_t>(size)};
}

// For messages, as in "a list".
std::string describe(const Value& value);

}  // namespace gradloom::text::jinja
