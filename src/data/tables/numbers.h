// Numbers as tables spell them.
#pragma once

#include <functional>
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

// Watches the numbers of a table that is being read with one mark, to learn whether they prove that mark right. 1.200
// may be twelve hundred, and 1,200 a little more than one.
class DecimalEvidence {
 public:
  struct Doubt {
    std::string number;
    std::string place;
    // What is in doubt, whatever the table: a mark and a separator, as in "1.234;".
    std::string form;
  };

  // `separator` is 0 for a table that is not text.
  DecimalEvidence(char mark, char separator) : mark_(mark), separator_(separator) {}

  // `text` is a number under the mark.
  void observe(std::string_view text, const std::function<std::string()>& place);
  // A number that rules out the other mark, and where it is. Empty if there is none.
  const std::string& proof() const { return proof_; }
  // A number that the other mark would give another value, unless nothing suggests that mark.
  std::optional<Doubt> doubt(bool suspects_comma) const;

 private:
  char mark_;
  char separator_;
  std::string proof_;
  std::optional<Doubt> comma_;
  std::optional<Doubt> point_;
};

}  // namespace gradloom::data
