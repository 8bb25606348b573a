#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gradloom::data {

using Strings = std::vector<std::string>;

// Both change ASCII letters only.
std::string lowercase(std::string_view text);
std::string uppercase(std::string_view text);
// Without spaces at its ends, no-break spaces included.
std::string_view trimmed(std::string_view text);
// In lower case, with its dot.
std::string extension_of(const std::string& path);
// The first few, quoted, for a message.
std::string list_some(const Strings& names);

}  // namespace gradloom::data
