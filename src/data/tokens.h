// Files of token ids, cut into sequences for predicting the next token.
#pragma once

#include "data/samples.h"

namespace gradloom::data {

// An array file or, with `raw_type`, nothing but elements. It has one axis, or a row for each document.
StoredArray open_tokens(const std::string& path, std::optional<DType> raw_type);

// Each row's sequences of `length`, end to end, that have `spare` more tokens after them. They start `shift` late.
Samples sequences_of(const StoredArray& tokens, const std::string& path, int64_t length, int64_t spare, int64_t shift);
// The tokens that are in none of those, as inputs or as targets.
int64_t count_unused(const StoredArray& tokens, int64_t length, int64_t spare);

}  // namespace gradloom::data
