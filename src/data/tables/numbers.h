// Numbers as tables spell them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace gradloom::data {

// Without `decimal_mark`, either a point or a comma is one. With it, the other may group thousands. True is 1, false is
// 0, and an empty cell or a word for a missing value is NaN.
std::optional<double> parse_number(std::string_view text, std::optional<char> decimal_mark = {});

// Finds out whether the numbers that were parsed without a decimal mark could have meant something else.
class DecimalMarks {
 public:
  void observe(std::string_view number, int64_t row, const std::string& column);
  // Fails if points and commas are mixed, or if every comma could group thousands.
  void check_clear() const;

 private:
  // Where each was first seen.
  std::string point_;
  std::string comma_;
  bool has_decimal_comma_ = false;
};

}  // namespace gradloom::data
