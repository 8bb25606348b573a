#include "data/tables/decimal_mark.h"

#include "base/error.h"

namespace gradloom::data {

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

// Those who group thousands with a point write decimals with a comma, and so never separate cells by one.
std::optional<DecimalEvidence::Doubt> DecimalEvidence::doubt() const {
  if (!proof_.empty()) return std::nullopt;
  if (comma_) return comma_;
  return separator_ == ',' ? std::nullopt : point_;
}

}  // namespace gradloom::data
