// GPT-2's way to spell any bytes in a vocabulary of strings: each byte has a visible character that stands for it.
#pragma once

#include "text/tokenizer/piece.h"

namespace gradloom::text::tokenizer {

void spell_bytes(const Piece& piece, Draft& out);

// The inverse. A token with any other character in it, as an added one may be, stands for its own bytes.
std::string spelt_bytes(std::string_view token);

}  // namespace gradloom::text::tokenizer
