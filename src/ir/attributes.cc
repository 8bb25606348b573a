#include "ir/attributes.h"

#include <algorithm>
#include <bit>

namespace gradloom {
namespace {

bool same(const Attribute& a, const Attribute& b) {
  const auto compare = []<class T>(const T& left, const Attribute& other) {
    const T& right = std::get<T>(other);
    if constexpr (std::is_same_v<T, Tensor>) {
      return identical(left, right);
    } else if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<int64_t>(left) == std::bit_cast<int64_t>(right);
    } else {
      return left == right;
    }
  };
  return a.index() == b.index() && std::visit([&](const auto& left) { return compare(left, b); }, a);
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {
  std::ranges::sort(entries_, {}, &Entry::first);
}

template <class T>
const T& Attributes::get(std::string_view name, const char* kind) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  const T* value = entry == entries_.end() ? nullptr : std::get_if<T>(&entry->second);
  if (value == nullptr) fail("expected an attribute '{}' that is {}", name, kind);
  return *value;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name, "an integer"); }
double Attributes::number(std::string_view name) const { return get<double>(name, "a float"); }
const Ints& Attributes::ints(std::string_view name) const { return get<Ints>(name, "a list of integers"); }
DType Attributes::dtype(std::string_view name) const { return get<DType>(name, "an element type"); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(name, "a tensor"); }

Attributes Attributes::with(std::string_view name, Attribute value) const {
  Attributes result = without(name);
  const auto position = std::ranges::find_if(result.entries_, [&](const Entry& entry) { return entry.first > name; });
  result.entries_.emplace(position, name, std::move(value));
  return result;
}

Attributes Attributes::without(std::string_view name) const {
  Attributes result = *this;
  std::erase_if(result.entries_, [&](const Entry& entry) { return entry.first == name; });
  return result;
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, [](const Entry& a, const Entry& b) {
    return a.first == b.first && same(a.second, b.second);
  });
}

}  // namespace gradloom
