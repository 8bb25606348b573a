// A file of prose as one long run of tokens.
#pragma once

#include <functional>

#include "text/samples/language.h"

namespace gradloom::text {

// Gives, some at a time, the tokens that `Language::begin` would give for the whole file.
void stream_tokens(const std::string& path, const Language& language, const std::function<void(const TokenIds&)>& take);

}  // namespace gradloom::text
