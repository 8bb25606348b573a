// Unicode's four normal forms. utf8proc's own functions for them would lose the origins.
#pragma once

#include "text/tokenizer/piece.h"

namespace gradloom::text::tokenizer {

struct NormalForm {
  bool is_composed = false;
  bool is_compatible = false;  // the K of NFKC and NFKD

  void operator()(const Piece& piece, Draft& out) const;
};

}  // namespace gradloom::text::tokenizer
