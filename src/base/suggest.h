#pragma once

#include <string>
#include <vector>

namespace gradloom {

// " (did you mean 'NAME'?)" with the known name that is most like what was typed, or "" if none is much like it.
// What was typed may hold a glob's * and ?.
std::string suggest(const std::string& typed, const std::vector<std::string>& known);

}  // namespace gradloom
