#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/tile_program.h"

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

}  // namespace

TileProgram without_repeats(TileProgram program) {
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
  return program;
}

}  // namespace gradloom::cpu
