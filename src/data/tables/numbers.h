// Numbers as tables spell them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace gradloom::data {

// `decimal_mark` is '.' or ','. The other, a space or an apostrophe may group thousands. True is 1, false is 0, and an
// empty cell or a word for a missing value is NaN.
std::optional<double> parse_number(std::string_view text, char decimal_mark);
// With either mark, and a point if both fit.
std::optional<double> parse_number(std::string_view text);
// Whether it is one, and not a missing value.
bool is_number(std::string_view text);

constexpr char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

}  // namespace gradloom::data
