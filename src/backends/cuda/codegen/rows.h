// Kernels that work on each row of a matrix, in f32, with a team of threads.
#pragma once

#include "backends/cuda/codegen/code.h"

namespace gradloom::cuda {

// Runs the body for each `row` of `like`, whose last axis has `kColumns`. It chooses the width. The body has
//   matrix(p), vector(p), Columns()    sources: this row of an array, the one row of a vector, and the column numbers
//   largest(source)
//   sum(f, sources...)                 of f(their elements...)
//   write(p, f, sources...)            sets this row of p, which may be a source's memory
//   is_leader                          true in one thread for each row
// Every thread must reach each `largest` and `sum`.
void launch_rows(Sequence& sequence, Code code, const Type& like);

}  // namespace gradloom::cuda
