// Whether some composites have a kernel is known only after the passes, which settle their types and their neighbours.
#include "backends/cuda/lower/lowering.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace gradloom::cuda {

PreparedKernel lower_decomposed(const Lowering& n, DType factors, std::string slow_path) {
  Builder builder(n.spec.origin);
  Values values = builder.inputs(n.spec.operands);
  for (Value& value : values) value = is_half(value.dtype()) ? convert(value, DType::kF32) : value;
  values = n.spec.op->decompose(values, n.attributes);
  for (size_t i = 0; i < values.size(); ++i) values[i] = convert(values[i], n.results[i].dtype);

  Graph graph = legalize(builder.finish(values), std::bind_front(&Backend::keeps, &n.backend));
  if (is_half(factors)) graph = narrow(graph, factors);
  graph = fuse_elementwise(fuse_converts(graph, std::bind_front(&Backend::converts, &n.backend)));
  const auto task = std::make_shared<Task>(make_plan(graph, {}, n.backend).task);
  return {.kernel = [task](const Buffers& b) { task->run(b.operands, b.results, b.scratch); },
          .scratch_bytes = task->arena_bytes(),
          .slow_path = std::move(slow_path)};
}

}  // namespace gradloom::cuda
