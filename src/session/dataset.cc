#include "gradloom/dataset.h"

namespace gradloom {

std::vector<std::string> Dataset::names() const {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays_) names.push_back(name);
  return names;
}

}  // namespace gradloom
