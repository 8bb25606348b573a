// Cutting and joining vectors, which is most of what code does with operands, results and shapes.
#pragma once

#include <algorithm>
#include <vector>

#include "base/dtype.h"

namespace gradloom {

using Flags = std::vector<bool>;

inline bool any(const Flags& flags) { return std::ranges::find(flags, true) != flags.end(); }

// The items whose flag is set.
template <class T>
std::vector<T> flagged(const std::vector<T>& items, const Flags& flags) {
  std::vector<T> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (flags[i]) kept.push_back(items[i]);
  }
  return kept;
}

// The inverse: an item for each flag, and a default one where it is not set.
template <class T>
std::vector<T> unflagged(const std::vector<T>& items, const Flags& flags) {
  std::vector<T> spread;
  auto next = items.begin();
  for (const bool flag : flags) spread.push_back(flag ? *next++ : T());
  return spread;
}

// table[ids[0]], table[ids[1]], ...
template <class T>
std::vector<T> look_up(const std::vector<T>& table, const std::vector<int>& ids) {
  std::vector<T> found;
  found.reserve(ids.size());
  for (const int id : ids) found.push_back(table[id]);
  return found;
}

// table[ids[i]] = items[i]
template <class T>
void assign(std::vector<T>& table, const std::vector<int>& ids, const std::vector<T>& items) {
  check(ids.size() == items.size(), "expected {} values, found {}", ids.size(), items.size());
  for (size_t i = 0; i < ids.size(); ++i) table[ids[i]] = items[i];
}

// The items in [begin, end).
template <class T>
std::vector<T> sublist(const std::vector<T>& items, int64_t begin, int64_t end) {
  return {items.begin() + begin, items.begin() + end};
}
template <class T>
std::vector<T> sublist(const std::vector<T>& items, int64_t begin) {
  return {items.begin() + begin, items.end()};
}
template <class T, class... More>
std::vector<T> chain(std::vector<T> items, const More&... more) {
  (items.insert(items.end(), more.begin(), more.end()), ...);
  return items;
}

}  // namespace gradloom
