// Kernels that work on each row of a matrix, in f32, with a team of threads.
#pragma once

#include "backends/cuda/codegen/code.h"

namespace gradloom::cuda {

// Runs the body for each `row` of `like`, whose last axis has `kColumns`. It chooses the width. The body has
//   row.of(matrix), row.of_vector(vector), Columns()    sources of elements, the last of the columns' numbers
//   largest(source), sum(f, sources...)                 the latter of f(their elements...)
//   row.write(matrix, f, sources...)                    which may be a source's own memory
//   row.index, row.is_leader                            the latter in one thread for each row
// Every thread must reach each `largest` and `sum`.
void launch_rows(Sequence& sequence, Code code, const Type& like);

}  // namespace gradloom::cuda
