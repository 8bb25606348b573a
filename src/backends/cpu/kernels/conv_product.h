// A matrix product that finds its operands through tables, so that a convolution never copies its patches.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

// A row of the product, or a term of its sums.
struct Lookup {
  int64_t offset;  // into a
  int64_t row;     // of c, or for a term, of b
};

// c[i.row, :] = the sum over terms p of a[i.offset + p.offset] b[p.row, :], for each of the rows i.
struct IndirectProduct {
  std::span<const Lookup> rows;
  std::span<const Lookup> terms;
  int64_t columns;  // at most a panel's width
  const float* a;
  const float* b;  // whose rows are padded to whole vectors
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate;
  bool prefetches_rows = false;  // which suits runs of terms that are adjacent in a
};

void multiply(const IndirectProduct& product);

// Both depend on the instruction set.
int64_t vector_lanes();
int64_t widest_panel();

// Copies `columns` floats from the row of `matrix` that each term names into dense rows of whole vectors.
void pack_term_rows(std::span<const Lookup> terms, ConstFloatPtr matrix, int64_t stride, int64_t columns, float* panel);
// The reverse, from rows of `panel` that are `columns` long.
void unpack_rows(const float* panel, std::span<const Lookup> rows, FloatPtr matrix, int64_t stride, int64_t columns);

}  // namespace gradloom::cpu
