// Fused regions as programs for the tile interpreter.
#include "backends/cpu/kernels/tile_program.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/cpu/lower/lowering.h"
#include "plan/formula.h"

namespace gradloom::cpu {
namespace {

TileStep tile_step(const Formula::Step& step) {
  TileStep own = {.op = step.op, .arguments = step.arguments};
  if (step.kind == Formula::Step::Kind::kPosition) own = {.kind = TileStep::Kind::kPositions};
  if (step.kind == Formula::Step::Kind::kLoad) {
    own = {.kind = TileStep::Kind::kLoad, .operand = step.operand, .layout = Strided(step.view, size_of(step.dtype))};
  }
  own.dtype = step.dtype;
  return own;
}

TileProgram tile_program(const Formula& formula) {
  TileProgram program;
  program.size = formula.size;
  if (formula.fold) program.fold = *formula.fold;
  std::vector<TileStep>& steps = program.steps;
  for (const Formula::Step& step : formula.steps) steps.push_back(tile_step(step));
  for (int result = 0; result < std::ssize(formula.results); ++result) {
    const auto& [step, reduction] = formula.results[result];
    if (reduction) {
      program.reductions.push_back({step, *reduction, result});
    } else if (steps[step].kind == TileStep::Kind::kLoad || steps[step].result >= 0) {
      // A conversion to its own type is a copy.
      steps.push_back(tile_step({.dtype = steps[step].dtype, .op = ScalarOp::kConvert, .arguments = {step}}));
      steps.back().result = result;
    } else {
      steps[step].result = result;
    }
  }
  return program;
}

// Scalars, such as a schedule's, are too few to matter.
std::string slow_path_of(const Graph& region) {
  for (const Node& node : region.nodes) {
    if (node.op->kind != OpKind::kElementwise) continue;
    const DType operand = region.type(node.operands.back()).dtype;
    const Type& result = region.type(node.results[0]);
    const bool is_portable =
        !RegisterRun::can_hold(node.op->scalar, operand, result.dtype) &&
        vector_loop(node.op->scalar, operand, result.dtype) == scalar_loop(node.op->scalar, operand, result.dtype);
    if (is_portable && is_float(operand) && result.size() > 1) {
      return strf("{} on {} is not vectorised", node.op->name, operand);
    }
  }
  return "";
}

}  // namespace

PreparedKernel lower_fused(const KernelSpec& n) {
  const Region region = n.as_region();
  const TileKernel tiles(without_repeats(tile_program(formula_of(*region))));
  PreparedKernel prepared = {
      .kernel = [tiles](const Buffers& b) { tiles.run(b.operands.data(), b.results.data(), b.scratch); },
      .scratch_bytes = tiles.scratch_bytes(),
      .slow_path = slow_path_of(*region),
  };
  for (int result = 0; result < std::ssize(n.results); ++result) {
    for (int operand = 0; operand < std::ssize(n.operands); ++operand) {
      if (tiles.can_overwrite(result, operand)) prepared.in_place.push_back({result, operand});
    }
  }
  return prepared;
}

}  // namespace gradloom::cpu
