// Whether a table's numbers show its decimal mark. 1.200 may be twelve hundred, and 1,200 a little more than one.
#pragma once

#include <functional>

#include "data/tables/numbers.h"

namespace gradloom::data {

// Watches the numbers of a table that is being read with one mark.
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
  std::optional<Doubt> doubt() const;

 private:
  char mark_;
  char separator_;
  std::string proof_;
  std::optional<Doubt> comma_;
  std::optional<Doubt> point_;
};

}  // namespace gradloom::data
