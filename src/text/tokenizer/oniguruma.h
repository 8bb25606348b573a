// The files' regular expressions are written for Oniguruma, and are run by PCRE2.
#pragma once

#include <string>
#include <string_view>

namespace gradloom::text::tokenizer {

// The expression that means the same to PCRE2, in its modes for Unicode and for many lines. Fails on a construct that
// the two read differently and that has no plain translation. `is_script` tells Han and Greek from other properties.
std::string oniguruma_to_pcre2(std::string_view expression, bool (*is_script)(std::string_view));

}  // namespace gradloom::text::tokenizer
