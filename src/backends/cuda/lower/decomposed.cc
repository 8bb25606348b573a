// Whether some composites have a kernel is known only after the passes, which settle their types and their neighbours.
#include "backends/cuda/lower/lowering.h"
#include "ops/storage.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace gradloom::cuda {

PreparedKernel lower_decomposed(const Lowering& n, DType factors, std::string slow_path) {
  Builder builder(n.spec.origin);
  const Values values = compute_in_f32(builder.inputs(n.spec.operands), n.spec.results,
                                       [&](const Values& wide) { return n.spec.op->decompose(wide, n.attributes); });
  Graph graph = legalize(builder.finish(values), std::bind_front(&Backend::keeps, &n.backend));
  if (is_half(factors)) graph = narrow(graph, factors);
  graph = fuse_elementwise(fuse_converts(graph, std::bind_front(&Backend::converts, &n.backend)));
  return lower_planned(n, graph, std::move(slow_path));
}

PreparedKernel lower_planned(const Lowering& n, const Graph& graph, std::string slow_path) {
  const auto plan = std::make_shared<Plan>(make_plan(graph, {}, n.backend));
  return {.kernel = [plan](const Buffers& b) { plan->task.run(b.operands, b.results, b.scratch); },
          .scratch_bytes = plan->task.arena_bytes(),
          .slow_path = std::move(slow_path),
          .launches = plan->launches()};
}

}  // namespace gradloom::cuda
