// The rewriting of text before it is cut into words.
#pragma once

#include <array>

#include "text/tokenizer/fields.h"
#include "text/tokenizer/piece.h"

namespace gradloom::text::tokenizer {

class Normalizer {
 public:
  // The steps write to these in turn.
  using Drafts = std::array<Draft, 2>;

  explicit Normalizer(const Json& description);

  // The result lasts until the drafts are used again.
  Piece normalize(Piece piece, Drafts& drafts) const;

 private:
  std::vector<Rewrite> steps_;
};

}  // namespace gradloom::text::tokenizer
