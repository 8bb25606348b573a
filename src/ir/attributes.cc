#include "ir/attributes.h"

#include <algorithm>
#include <array>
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
  std::ranges::sort(entries_, {}, &Entry::name);
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  return entry == entries_.end() ? nullptr : &entry->value;
}

template <class T>
const T& Attributes::get(std::string_view name) const {
  constexpr std::array kTypes = {"an integer", "a float", "a list of integers", "an element type", "a tensor"};
  const T* value = std::get_if<T>(find(name));
  if (value == nullptr) fail("expected an attribute '{}' that is {}", name, kTypes.at(Attribute(T()).index()));
  return *value;
}

template const int64_t& Attributes::get(std::string_view name) const;
template const double& Attributes::get(std::string_view name) const;
template const Ints& Attributes::get(std::string_view name) const;
template const DType& Attributes::get(std::string_view name) const;
template const Tensor& Attributes::get(std::string_view name) const;

Attributes Attributes::with(Entry entry) const {
  Attributes result = without(entry.name);
  const auto position = std::ranges::upper_bound(result.entries_, entry.name, {}, &Entry::name);
  result.entries_.insert(position, std::move(entry));
  return result;
}

Attributes Attributes::without(std::string_view name) const {
  Attributes result = *this;
  std::erase_if(result.entries_, [&](const Entry& entry) { return entry.name == name; });
  return result;
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_,
                            [](const Entry& a, const Entry& b) { return a.name == b.name && same(a.value, b.value); });
}

}  // namespace gradloom
