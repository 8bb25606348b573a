// Classes, and the labels that name them.
#pragma once

#include <unordered_map>

#include "base/dtype.h"
#include "base/question.h"
#include "data/text.h"

namespace gradloom::data {

// Numbers the classes by their names.
class Classes {
 public:
  explicit Classes(Strings names);

  const Strings& names() const { return names_; }
  // A label may be in another Unicode form. It may also differ in letter case, or be 1.0 for 1, unless that tells two
  // classes apart.
  std::optional<int64_t> find(const std::string& label) const;
  // Fails if there is no such class.
  int64_t number_of(const std::string& label) const;

 private:
  Strings names_;
  std::unordered_map<std::string, int64_t> exact_;
  std::unordered_multimap<std::string, int64_t> loose_;
};

// The classes that these labels name, sorted. It asks where two may be spellings of one. `source` is for the question.
Strings classes_of(const Strings& labels, const std::string& source, const Ask& ask);

// Whether R, pandas, a spreadsheet or a database writes this for a missing label.
bool looks_missing(std::string_view label);

// The option that names these classes.
std::string spell_classes(const Strings& names);

}  // namespace gradloom::data
