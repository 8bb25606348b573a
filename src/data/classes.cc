#include "data/classes.h"

#include <algorithm>

#include "data/recipe.h"

namespace gradloom::data {

Classes::Classes(Strings names) : names_(std::move(names)) {
  for (const std::string& name : names_) {
    check_utf8(name);
    check(numbers_.emplace(name, numbers_.size()).second, "the class '{}' is named twice; name each once", name);
  }
}

int64_t Classes::number_of(const std::string& name) const {
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  if (std::ranges::count(names_, lowercase(name), lowercase) != 1) {
    fail("found the class '{:.60}', expected one of {}; correct it, or give other classes with --classes or --new-head",
         name, list_some(names_));
  }
  return std::ranges::find(names_, lowercase(name), lowercase) - names_.begin();
}

}  // namespace gradloom::data
