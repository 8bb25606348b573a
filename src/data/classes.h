#pragma once

#include <unordered_map>

#include "base/dtype.h"
#include "data/text.h"

namespace gradloom::data {

// Numbers the classes by their names.
class Classes {
 public:
  explicit Classes(Strings names);

  const Strings& names() const { return names_; }
  // Letter case counts only where it tells two classes apart. Fails if there is no such class.
  int64_t number_of(const std::string& name) const;

 private:
  Strings names_;
  std::unordered_map<std::string, int64_t> numbers_;
};

}  // namespace gradloom::data
