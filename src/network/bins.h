// Fitting sequences into rows of a few sizes, with little room left over.
#pragma once

#include "base/shape.h"

namespace gradloom {

// What a sequence takes, or a row holds.
struct Load {
  int64_t tokens = 0;
  int64_t counted = 0;  // of those, the ones that reach the head
  bool holds(const Load& other) const { return other.tokens <= tokens && other.counted <= counted; }
};

// Rows of one size that are computed together. Each lists its sequences, and may be empty.
struct Bin {
  Load size;
  std::vector<Ints> rows;
};

class BinPacker {
 public:
  // The usual sizes hold at most `capacity` tokens, of which about that share counts. There are larger ones for a
  // sequence that needs them, up to `most`.
  BinPacker(int64_t capacity, double counted_share, Load most);

  const Load& largest() const { return sizes_.back(); }
  // Each bin has this many rows. The sequences must come longest first.
  std::vector<Bin> pack(const std::vector<Load>& sequences, int64_t rows) const;

 private:
  class Search;

  std::vector<Load> sizes_;  // ascending
  size_t usual_ = 0;         // the largest of the usual sizes
};

}  // namespace gradloom
