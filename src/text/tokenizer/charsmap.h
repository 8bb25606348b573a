// SentencePiece's compiled table of replacements, which the files call Precompiled.
#pragma once

#include <optional>

#include "text/tokenizer/piece.h"

namespace gradloom::text::tokenizer {

class Charsmap {
 public:
  explicit Charsmap(std::string_view base64);

  void operator()(const Piece& piece, Draft& out) const;

 private:
  // That of the shortest key that the text begins with.
  std::optional<std::string_view> replacement_of(std::string_view text) const;

  std::vector<std::uint32_t> units_;  // the keys, as a double-array trie in the layout of darts-clone
  std::string replacements_;          // each ends with a zero byte
};

}  // namespace gradloom::text::tokenizer
