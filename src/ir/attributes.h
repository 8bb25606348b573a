#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/attribute_keys.h"

namespace gradloom {

// A flag is an integer, 0 or 1.
using Attribute = std::variant<int64_t, double, Ints, DType, Tensor>;

// A node's compile-time arguments. They are set and read by key, so a wrong name or type does not compile.
class Attributes {
  template <class T>
  using Stored = std::conditional_t<std::is_same_v<T, bool>, int64_t, T>;

 public:
  struct Entry {
    template <class T>
    Entry(AttributeKey<T> key, std::type_identity_t<T> given) : name(key.name), value(Stored<T>(std::move(given))) {}
    Entry(std::string_view spelled, Attribute parsed) : name(spelled), value(std::move(parsed)) {}

    std::string name;
    Attribute value;
  };

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  // Fails if the attribute is missing or of another type, as it can be in a graph that was parsed.
  template <class T>
  const T& operator[](AttributeKey<T> key) const {
    return get<T>(key.name);
  }
  bool operator[](AttributeKey<bool> key) const { return get<int64_t>(key.name) != 0; }
  template <class T>
  bool has(AttributeKey<T> key) const {
    return find(key.name) != nullptr;
  }

  // A copy in which this one is added or replaced.
  Attributes with(Entry entry) const;
  template <class T>
  Attributes with(AttributeKey<T> key, std::type_identity_t<T> value) const {
    return with({key, std::move(value)});
  }
  template <class T>
  Attributes without(AttributeKey<T> key) const {
    return without(key.name);
  }

  // In order of name.
  const std::vector<Entry>& entries() const { return entries_; }
  // Numbers and tensors are compared by their bits.
  bool operator==(const Attributes& other) const;

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const;
  Attributes without(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace gradloom
