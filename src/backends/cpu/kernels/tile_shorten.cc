#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/tile_program.h"
#include "backends/cpu/kernels/vector_loops.h"

namespace gradloom::cpu {
namespace {

using Kind = TileStep::Kind;

// Removes each step i whose `replacements[i]` is another step, which its readers then read instead.
void replace_steps(TileProgram& program, const std::vector<int>& replacements) {
  std::vector<TileStep> kept;
  std::vector<int> places(replacements.size());
  for (int i = 0; i < std::ssize(replacements); ++i) {
    if (replacements[i] != i) continue;
    places[i] = static_cast<int>(kept.size());
    for (int& argument : kept.emplace_back(std::move(program.steps[i])).arguments) {
      argument = places[replacements[argument]];
    }
  }
  for (TileReduction& reduction : program.reductions) reduction.value = places[replacements[reduction.value]];
  program.steps = std::move(kept);
}

void drop_repeats(TileProgram& program) {
  std::vector<int> firsts;
  for (TileStep& step : program.steps) {
    for (int& argument : step.arguments) argument = firsts[argument];
    const auto first = std::ranges::find_if(program.steps, [&](const TileStep& other) {
      return &other == &step || (step.kind == Kind::kCompute && step.result < 0 && other.kind == step.kind &&
                                 other.op == step.op && other.dtype == step.dtype && other.arguments == step.arguments);
    });
    firsts.push_back(static_cast<int>(first - program.steps.begin()));
  }
  replace_steps(program, firsts);
}

// Only neighbours are joined, so that no operand is read later than a result that may overwrite it.
void chain_neighbours(TileProgram& program) {
  std::vector<TileStep>& steps = program.steps;
  std::vector<int> uses(steps.size()), replacements;
  for (const TileStep& step : steps) {
    for (const int argument : step.arguments) ++uses[argument];
  }
  for (const TileReduction& reduction : program.reductions) ++uses[reduction.value];
  for (int i = 0, previous = -1; i < std::ssize(steps); ++i) {
    replacements.push_back(i);
    TileStep& step = steps[i];
    if (step.kind != Kind::kCompute) continue;
    const int inner = std::exchange(previous, i);
    if (step.dtype != DType::kF32 || step.arguments.size() != 2 || std::ranges::count(step.arguments, inner) == 0)
      continue;
    const TileStep& first = steps[inner];
    const bool reversed = step.arguments[1] == inner;
    if (uses[inner] > 1 || first.result >= 0 || first.first_op || chained_loop(first.op, step.op, reversed) == nullptr)
      continue;
    step.arguments = {first.arguments[0], first.arguments[1], step.arguments[reversed ? 0 : 1]};
    step.first_op = first.op;
    step.reversed = reversed;
    replacements[inner] = i;
  }
  replace_steps(program, replacements);
}

}  // namespace

TileProgram shortened(TileProgram program) {
  drop_repeats(program);
  chain_neighbours(program);
  return program;
}

}  // namespace gradloom::cpu
