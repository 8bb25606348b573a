// Matmul in each precision, beside oneDNN's sgemm, on one thread.
// ONEDNN_MAX_CPU_ISA=AVX2 holds both to AVX2.
#include <benchmark/benchmark.h>
#include <hwy/targets.h>

#include <array>
#include <dnnl.hpp>
#include <utility>

#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"

namespace gradloom::cpu {
namespace {

// The rows, outputs and inputs of dense layers, and then of 1x1 convolutions.
constexpr std::array<int64_t, 3> kLayers[] = {
    {2048, 384, 384}, {2048, 1536, 384}, {512, 2304, 768}, {512, 3072, 768}, {512, 50257, 768},
    {128, 512, 784},  {128, 10, 256},    {128, 128, 3136}, {8, 1000, 512},   {100352, 96, 16},
    {100352, 16, 32}, {25088, 144, 24},  {6272, 192, 32},  {392, 960, 160},
};

FloatPtr pointer_to(Tensor& tensor) { return {tensor.data<void>(), tensor.dtype()}; }

// Activations and their gradients are of the type `stored`. Weights and theirs are f32.
void measure(benchmark::State& state, const MatmulShape& shape, DType stored, bool use_onednn) {
  const bool writes_weights = shape.transpose_a;
  const int64_t m = shape.m, n = shape.n, k = shape.k;
  Tensor a = filled({stored, {m, k}}, 0.5), b = filled({writes_weights ? stored : DType::kF32, {k, n}}, 0.5);
  Tensor c = zeros({writes_weights ? DType::kF32 : stored, {m, n}});
  const Matmul matmul(shape, c.dtype());
  const auto scratch = allocate(matmul.scratch_bytes());
  while (state.KeepRunning()) {
    if (use_onednn) {
      dnnl::sgemm(shape.transpose_a ? 'T' : 'N', shape.transpose_b ? 'T' : 'N', m, n, k, 1, a.data<float>(),
                  shape.transpose_a ? m : k, b.data<float>(), shape.transpose_b ? k : n, 0, c.data<float>(), n);
    } else {
      matmul.run(pointer_to(a), pointer_to(b), pointer_to(c), scratch.get());
    }
  }
  state.counters["FLOP"] = {static_cast<double>(2 * m * n * k), benchmark::Counter::kIsIterationInvariantRate};
}

void register_layer(int64_t rows, int64_t outputs, int64_t inputs) {
  const std::pair<const char*, MatmulShape> forms[] = {
      {"forward", {.m = rows, .n = outputs, .k = inputs}},
      {"input_grad", {.m = rows, .n = inputs, .k = outputs, .transpose_b = true}},
      {"weight_grad", {.m = inputs, .n = outputs, .k = rows, .transpose_a = true}},
  };
  for (const auto& [form, shape] : forms) {
    const std::string name = strf("{}x{}x{}/{}/", rows, outputs, inputs, form);
    benchmark::RegisterBenchmark(name + "onednn", measure, shape, DType::kF32, true);
    for (const DType stored : {DType::kF32, DType::kBF16, DType::kF16}) {
      benchmark::RegisterBenchmark(strf("{}{}", name, stored), measure, shape, stored, false);
    }
  }
}

}  // namespace
}  // namespace gradloom::cpu

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  gradloom::cpu::set_thread_count(1);
  if (dnnl::get_effective_cpu_isa() == dnnl::cpu_isa::avx2) hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_ZEN4);
  for (const auto& [rows, outputs, inputs] : gradloom::cpu::kLayers) {
    gradloom::cpu::register_layer(rows, outputs, inputs);
  }
  benchmark::RunSpecifiedBenchmarks();
}
