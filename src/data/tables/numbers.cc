#include "data/tables/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/text.h"

namespace gradloom::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::optional<double> parse_plain(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Whether the mark at this position has a digit before it, and exactly three after it.
bool groups_thousands(std::string_view text, size_t mark) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t first = text.find_first_of(kDigits);
  return first < mark && text[first] != '0' &&
         std::min(text.find_first_not_of(kDigits, mark + 1), text.size()) == mark + 4;
}

}  // namespace

std::optional<double> parse_number(std::string_view text, std::optional<char> decimal_mark) {
  if (decimal_mark != ',') {
    if (const std::optional<double> value = parse_plain(text)) return value;
  }
  std::string plain = lowercase(trimmed(text));
  if (plain == "true" || plain == "false") return plain == "true" ? 1 : 0;
  for (const char* missing : {"", "na", "n/a", "#n/a", "null", "none", "?"}) {
    if (plain == missing) return NAN;
  }
  if (constexpr std::string_view kMinus = "\u2212"; plain.starts_with(kMinus)) plain.replace(0, kMinus.size(), "-");
  if (decimal_mark) {
    const char group_mark = *decimal_mark == ',' ? '.' : ',';
    for (size_t at = plain.rfind(group_mark); at != kNone; at = plain.rfind(group_mark, at - 1)) {
      if (!groups_thousands(plain, at) || plain.find(*decimal_mark) < at) return std::nullopt;
    }
    std::erase(plain, group_mark);
  }
  std::ranges::replace(plain, ',', '.');
  return parse_plain(plain);
}

void DecimalMarks::observe(std::string_view number, int64_t row, const std::string& column) {
  const size_t mark = number.find_first_of(".,");
  if (mark == kNone) return;
  std::string& first = number[mark] == '.' ? point_ : comma_;
  if (first.empty()) first = strf("'{}' in row {}, column '{}'", number, row, column);
  if (number[mark] == ',' && !groups_thousands(number, mark)) has_decimal_comma_ = true;
}

void DecimalMarks::check_clear() const {
  constexpr std::string_view kRemedy = "say which is the decimal mark with --decimal point or --decimal comma";
  if (comma_.empty()) return;
  check(point_.empty(), "found {}, but {}; {}", comma_, point_, kRemedy);
  check(has_decimal_comma_, "found {}, whose comma may group thousands; {}", comma_, kRemedy);
}

}  // namespace gradloom::data
