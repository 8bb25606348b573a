// Kernels that work on each row of a matrix, in f32, with a team of threads.
#pragma once

#include "backends/cuda/codegen/code.h"

namespace gradloom::cuda {

// Runs the body for each `row` of `like`, whose last axis has `kColumns`. It chooses the width. The body has
//   row.of(matrix), row.of_vector(vector)    sources of elements
//   Columns()                                a source of the columns' numbers
//   largest(source)
//   sum(f, sources...)                       of f(their elements...)
//   row.write(matrix, f, sources...)         which may be a source's own memory
//   row.index
//   row.is_leader                            true in one thread for each row
// Every thread must reach each `largest` and `sum`.
void launch_rows(Sequence& sequence, Code code, const Type& like);

}  // namespace gradloom::cuda
