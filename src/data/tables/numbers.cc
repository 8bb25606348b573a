#include "data/tables/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "data/text.h"

namespace gradloom::data {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::optional<double> parse_plain(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Removes the mark from a number that starts with one to three digits, wherever exactly three more follow it.
void ungroup(std::string& text, std::string_view mark) {
  const auto end_of_digits = [&](size_t from) { return std::min(text.find_first_not_of(kDigits, from), text.size()); };
  const size_t first = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  size_t at = end_of_digits(first);
  if (at == first || at > first + 3 || text[first] == '0') return;
  for (; text.compare(at, mark.size(), mark) == 0 && end_of_digits(at + mark.size()) == at + mark.size() + 3; at += 3) {
    text.erase(at, mark.size());
  }
}

}  // namespace

std::optional<double> parse_number(std::string_view text, char decimal_mark) {
  if (decimal_mark == '.') {
    if (const std::optional<double> value = parse_plain(text)) return value;
  }
  constexpr size_t kLongestNumber = 1000;
  text = trimmed(text);
  if (text.size() > kLongestNumber) return std::nullopt;
  std::string plain = lowercase(text);
  if (plain.find_first_of(kDigits) == std::string::npos) {
    if (plain == "true" || plain == "false") return plain == "true" ? 1 : 0;
    for (const char* missing : {"", "na", "n/a", "#n/a", "<na>", "null", "none", "?"}) {
      if (plain == missing) return NAN;
    }
  }
  if (constexpr std::string_view kMinus = "\u2212"; plain.starts_with(kMinus)) plain.replace(0, kMinus.size(), "-");
  const char group_mark = other_mark(decimal_mark);
  for (const std::string_view mark : {decimal_mark == '.' ? "," : ".", " ", "\u00a0", "\u202f", "'", "\u2019"}) {
    ungroup(plain, mark);
  }
  if (plain.find(group_mark) != std::string::npos) return std::nullopt;
  std::ranges::replace(plain, decimal_mark, '.');
  return parse_plain(plain);
}

std::optional<double> parse_number(std::string_view text) {
  const std::optional<double> value = parse_number(text, '.');
  return value ? value : parse_number(text, ',');
}

bool is_number(std::string_view text) { return !std::isnan(parse_number(text).value_or(NAN)); }

void DecimalEvidence::observe(std::string_view text, const std::function<std::string()>& place) {
  if (!proof_.empty()) return;
  const size_t at = text.find_first_of(".,");
  if (at == std::string_view::npos) return;
  if (!parse_number(text, other_mark(mark_))) {
    proof_ = strf("'{}' in {}", text, place());
  } else if (std::optional<Doubt>& doubt = text[at] == ',' ? comma_ : point_; !doubt) {
    doubt = {std::string(text), place(), strf("1{}234{}", text[at], separator_ == 0 ? ' ' : separator_)};
  }
}

// Those who group thousands with a point write decimals with a comma, and so seldom separate cells by one.
std::optional<DecimalEvidence::Doubt> DecimalEvidence::doubt(bool suspects_comma) const {
  if (!proof_.empty()) return std::nullopt;
  if (comma_) return comma_;
  return separator_ == ',' && !suspects_comma ? std::nullopt : point_;
}

}  // namespace gradloom::data
