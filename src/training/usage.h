// Refusing options that are wrong whatever the files hold. Each failure is a UsageError.
#pragma once

#include <cmath>

#include "base/error.h"
#include "base/suggest.h"

namespace gradloom {

inline void require_range(const char* option, double value, double end = INFINITY) {
  require(value >= 0 && value < end, "{} is {}; expected at least 0 and less than {}", option, value, end);
}

// The row of a table that has this name.
template <class Table>
const auto& row_named(const Table& table, std::string_view name, const char* what) {
  std::vector<std::string> names;
  for (const auto& row : table) {
    if (row.name == name) return row;
    names.emplace_back(row.name);
  }
  throw UsageError(
      strf("there is no {} '{}'{}; choose one of {}", what, name, suggest(std::string(name), names), join(names)));
}

}  // namespace gradloom
