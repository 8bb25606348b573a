#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/letters.h"

namespace gradloom::data {

using Strings = std::vector<std::string>;

// In Unicode's form NFC, since macOS stores accents apart from their letters. What is not UTF-8 stays as it is.
std::string composed(std::string_view text);
// The same, without differences of letter case in any script.
std::string case_folded(std::string_view text);
// With each byte that is not UTF-8 spelt out, as in \xe9.
std::string valid_utf8(std::string_view text);
// Without spaces at its ends, no-break spaces included.
std::string_view trimmed(std::string_view text);
// In lower case, with its dot.
std::string extension_of(const std::string& path);
// The same, of the name less any .gz.
std::string unzipped_extension_of(const std::string& path);
// The first few, quoted, for a message.
std::string list_some(const Strings& names);

}  // namespace gradloom::data
