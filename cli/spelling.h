#pragma once

#include <string>
#include <vector>

namespace gradloom::cli {

// The name that `word` is most likely a slip for, or "" if none is near.
std::string nearest(std::string word, const std::vector<std::string>& names);

}  // namespace gradloom::cli
