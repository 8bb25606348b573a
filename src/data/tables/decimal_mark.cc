#include "data/tables/decimal_mark.h"

#include <algorithm>

#include "base/error.h"

namespace gradloom::data {

void DecimalEvidence::observe(std::string_view text, size_t column, const std::function<std::string()>& place) {
  if (!proof_.empty()) return;
  const size_t at = text.find_first_of(".,");
  (at == std::string_view::npos ? without_marks_ : with_marks_).insert(column);
  if (at == std::string_view::npos) return;
  if (!parse_number(text, other_mark(mark_))) {
    proof_ = strf("'{}' in {}", text, place());
  } else if (std::optional<Doubt>& doubt = text[at] == ',' ? comma_ : point_; !doubt) {
    doubt = {std::string(text), place(), strf("1{}234{}", text[at], separator_ == 0 ? ' ' : separator_)};
  }
}

// Semicolons separate where the comma is taken. Elsewhere a point groups thousands only if the column also has numbers
// without one, as 950 beside 1.200; between commas it never does.
std::optional<DecimalEvidence::Doubt> DecimalEvidence::doubt() const {
  if (!proof_.empty()) return std::nullopt;
  if (comma_) return comma_;
  const bool is_mixed =
      std::ranges::any_of(with_marks_, [&](size_t column) { return without_marks_.contains(column); });
  return separator_ == ';' || (separator_ != ',' && is_mixed) ? point_ : std::nullopt;
}

}  // namespace gradloom::data
