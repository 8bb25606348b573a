#include "backends/cpu/kernels/generic.h"
#include "backends/cpu/kernels/indexing.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/strided.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/cpu/lower/lowering.h"

namespace gradloom::cpu {
namespace {

// Where a part lies in the result.
Strided part_of(const Type& result, const Shape& part, const Ints& starts, const Ints& steps) {
  return {StridedView::dense(result.shape).sliced(part, starts, steps), size_of(result.dtype)};
}

Fold fold_of(const KernelSpec& n) { return Fold::of(n[0].shape, {n.attributes[attr::kAxis]}); }

PreparedKernel lower_pad(const KernelSpec& n) {
  const Strided repeated({{n.result().size()}, {0}}, size_of(n.result().dtype));
  const Strided inside = part_of(n.result(), n[0].shape, n.attributes[attr::kStarts], n.attributes[attr::kSteps]);
  return {[=](const Buffers& b) {
    parallel_for(repeated.size(), 1, [&](int64_t begin, int64_t end, int) {
      repeated.read(b.operands[1], begin, end - begin, b.out<std::byte>(0) + begin * repeated.width());
    });
    write_all(inside, b.operands[0], b.results[0]);
  }};
}

PreparedKernel lower_concat(const KernelSpec& n) {
  const int64_t axis = n.attributes[attr::kAxis];
  std::vector<Strided> parts;
  Ints starts(n.result().rank(), 0);
  for (const Type& part : n.operands) {
    parts.push_back(part_of(n.result(), part.shape, starts, Ints(starts.size(), 1)));
    starts[axis] += part.shape[axis];
  }
  return {[parts](const Buffers& b) {
    for (size_t i = 0; i < parts.size(); ++i) write_all(parts[i], b.operands[i], b.results[0]);
  }};
}

PreparedKernel lower_gather(const KernelSpec& n) {
  return {[fold = fold_of(n), width = size_of(n.result().dtype), count = static_cast<size_t>(n[1].size())](
              const Buffers& b) { gather(fold, width, b.operands[0], {b.in<int64_t>(1), count}, b.results[0]); }};
}

PreparedKernel lower_scatter(const KernelSpec& n) {
  const DType dtype = n.result().dtype;
  const ScalarLoop combine = vector_loop(n.op->scalar, dtype, dtype);
  const Kernel kernel = [=, fold = fold_of(n), bytes = n.result().bytes(),
                         count = static_cast<size_t>(n[1].size())](const Buffers& b) {
    copy_bytes(b.results[0], b.operands[0], bytes);
    scatter(fold, size_of(dtype), combine, {b.in<int64_t>(1), count}, b.operands[2], b.results[0]);
  };
  return {.kernel = kernel, .in_place = {{0, 0}}};
}

PreparedKernel lower_cum_sum(const KernelSpec& n) {
  return {.kernel = [dtype = n.result().dtype,
                     fold = fold_of(n)](const Buffers& b) { cum_sum(dtype, fold, b.operands[0], b.results[0]); },
          .in_place = {{0, 0}}};
}

PreparedKernel lower_arg_sort(const KernelSpec& n) {
  const Fold fold = Fold::of(n[0].shape, {n[0].rank() - 1});
  return {[fold, dtype = n[0].dtype, descending = n.attributes[attr::kDescending]](const Buffers& b) {
    arg_sort(dtype, fold.outer, fold.length, descending, b.operands[0], b.out<int64_t>(0));
  }};
}

}  // namespace

std::vector<Lowering> movement_lowerings() {
  return {{&op::kPad, lower_pad},         {&op::kConcat, lower_concat},  {&op::kGather, lower_gather},
          {&op::kScatter, lower_scatter}, {&op::kCumSum, lower_cum_sum}, {&op::kArgSort, lower_arg_sort}};
}

}  // namespace gradloom::cpu
