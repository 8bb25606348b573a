#include "support/tuned.h"

#include "backends/cpu/lower/backend.h"
#include "compile/compiler.h"

namespace gradloom::test {
namespace {

constexpr std::byte kPoison{0xff};  // NaN in every float type
constexpr int64_t kGuardBytes = 64;

Tensor poisoned(const Type& type) {
  Tensor tensor(type.dtype, type.shape, allocate(type.bytes() + kGuardBytes));
  std::fill_n(tensor.data(), type.bytes() + kGuardBytes, kPoison);
  return tensor;
}

bool has_its_guard(const Tensor& tensor) {
  const std::byte* guard = tensor.data() + tensor.bytes();
  return std::count(guard, guard + kGuardBytes, kPoison) == kGuardBytes;
}

std::vector<void*> addresses_of(Tensors& tensors) {
  std::vector<void*> addresses;
  for (Tensor& tensor : tensors) addresses.push_back(tensor.data());
  return addresses;
}

int64_t small_cache_bytes = 0;

class TestBackend final : public WrappingBackend {
 public:
  TestBackend() : WrappingBackend(cpu::backend()) {}
  PreparedKernel prepare(const KernelSpec& spec) const override { return inner().prepare(spec); }
  Cores cores() const override {
    return small_cache_bytes > 0 ? Cores{inner().cores().count, small_cache_bytes} : inner().cores();
  }
};

Compiler compiler_without(const PassNames& disabled) {
  static const TestBackend backend;
  return {backend, {.disabled_passes = disabled}};
}

Graph prepared(Compiler& compiler, const Graph& forward) { return compiler.trim(compiler.prepare_forward(forward)); }

Tensors compile_and_run(Compiler& compiler, const Graph& graph, const Tensors& inputs) {
  Plan plan = compiler.plan(compiler.lower(graph), {}).plan;
  return run_planned(graph, {}, plan.task, inputs);
}

}  // namespace

SmallCache::SmallCache(int64_t bytes) { small_cache_bytes = bytes; }
SmallCache::~SmallCache() { small_cache_bytes = 0; }

std::vector<std::string> tuned_gradient_kernels(const Graph& graph, const Flags& wrt) {
  Compiler compiler = compiler_without({});
  const Compiled compiled = compiler.plan(compiler.lower(gradient_graph(prepared(compiler, graph), wrt)), {});
  std::vector<std::string> names;
  std::ranges::transform(compiled.plan.kernels, std::back_inserter(names), &KernelSpec::name);
  return names;
}

Tensors run_tuned(const Graph& graph, const Tensors& inputs, const PassNames& disabled) {
  Compiler compiler = compiler_without(disabled);
  return compile_and_run(compiler, prepared(compiler, graph), inputs);
}

Tensors run_tuned_gradients(const Graph& graph, const Flags& wrt, const Tensors& inputs_and_cotangents,
                            const PassNames& disabled) {
  Compiler compiler = compiler_without(disabled);
  return compile_and_run(compiler, gradient_graph(prepared(compiler, graph), wrt), inputs_and_cotangents);
}

Tensors run_planned(const Graph& graph, const StateUpdates& updates, Task& task, const Tensors& inputs) {
  Tensors copies;
  for (const Tensor& input : inputs) {
    std::copy_n(input.data(), input.bytes(), copies.emplace_back(poisoned(type_of(input))).data());
  }
  Tensors outputs;
  for (const Type& type : graph.types(graph.outputs)) outputs.push_back(poisoned(type));
  Flags is_state(inputs.size());
  for (const auto& [output, input] : updates) {
    outputs[output] = copies[input];
    is_state[input] = true;
  }
  Tensor arena = poisoned({DType::kU8, {task.arena_bytes()}});

  task.run(addresses_of(copies), addresses_of(outputs), arena.data());

  check(std::ranges::all_of(chain(copies, outputs, Tensors{arena}), has_its_guard), "a buffer was overrun");
  for (size_t i = 0; i < inputs.size(); ++i) {
    check(is_state[i] || identical(copies[i], inputs[i]), "input {} was written to", i);
  }
  return outputs;
}

}  // namespace gradloom::test
