#pragma once

#include <string>
#include <string_view>

namespace gradloom::cli {

// Names come from users' files, so control characters are spelled out before a terminal can act on them.
std::string printable(std::string_view text);
// With line breaks spelled out too.
std::string printable_line(std::string_view text);

// "label: message", on standard error.
void say(std::string_view label, std::string_view message);

}  // namespace gradloom::cli
