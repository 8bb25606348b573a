/// Users' own words, in messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gradloom/api.h"

namespace gradloom {

/// Names come from users' files, so control characters are spelled out before a terminal can act on them.
GRADLOOM_API std::string printable(std::string_view text);
/// With line breaks spelled out too.
GRADLOOM_API std::string printable_line(std::string_view text);

/// The option or command that a mistyped word may have meant, or "" if none is much like it.
GRADLOOM_API std::string nearest_word(std::string typed, const std::vector<std::string>& known);

}  // namespace gradloom
