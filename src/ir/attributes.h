#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace gradloom {

// A flag is an integer, 0 or 1.
using Attribute = std::variant<int64_t, double, Ints, DType, Tensor>;

// A node's compile-time arguments, by name.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  // Each fails if the attribute is missing or of another kind.
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double number(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;

  // A copy in which `name` is added or replaced.
  Attributes with(std::string_view name, Attribute value) const;
  Attributes without(std::string_view name) const;

  // In order of name.
  const std::vector<Entry>& entries() const { return entries_; }
  // Numbers and tensors are compared by their bits.
  bool operator==(const Attributes& other) const;

 private:
  template <class T>
  const T& get(std::string_view name, const char* kind) const;

  std::vector<Entry> entries_;
};

}  // namespace gradloom
