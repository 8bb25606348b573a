// Convolution beside oneDNN's, on one thread. ONEDNN_MAX_CPU_ISA=AVX2 holds both to AVX2. An argument picks the layers
// whose family or name contains it. The two take turns, and each keeps its best time on the thread's CPU clock.
#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <dnnl.hpp>
#include <map>
#include <string>
#include <vector>

#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"
#include "onednn_conv.h"

namespace gradloom::cpu {
namespace {

struct Layer {
  std::string family;
  int64_t batch, in, out;
  Shape input;
  int64_t size, stride, pad;
  int64_t groups = 1, dilation = 1;

  ConvShape shape() const {
    const auto each = [&](int64_t value) { return Ints(input.size(), value); };
    return {batch, in, out, groups, input, {each(size), each(stride), each(dilation), each(pad), each(pad)}};
  }
  std::string name() const {
    return strf("{:10} {}x{} {}>{} k{} s{} d{} g{}", family, batch, to_string(input), in, out, size, stride, dilation,
                groups);
  }
};

// A transposed convolution's forward pass is the input gradient of the shape that is listed.
std::vector<Layer> layers() {
  return {
      {"general", 4, 3, 64, {224, 224}, 7, 2, 3},         {"general", 4, 3, 32, {224, 224}, 3, 2, 1},
      {"general", 8, 64, 128, {56, 56}, 3, 2, 1},         {"general", 8, 256, 512, {14, 14}, 3, 2, 1},
      {"general", 8, 64, 128, {56, 56}, 1, 2, 0},         {"general", 8, 256, 512, {14, 14}, 1, 2, 0},
      {"general", 64, 1, 32, {28, 28}, 3, 1, 1},          {"general", 8, 24, 24, {56, 56}, 3, 1, 1},
      {"general", 8, 40, 40, {28, 28}, 3, 1, 1},          {"general", 16, 32, 64, {14, 14}, 5, 1, 2},
      {"general", 64, 6, 16, {14, 14}, 5, 1, 0},          {"general", 4, 128, 128, {28, 28}, 3, 1, 2, 1, 2},
      {"general", 4, 3, 384, {224, 224}, 16, 16, 0},      {"general", 4, 3, 96, {224, 224}, 4, 4, 0},
      {"general", 4, 64, 128, {56, 56}, 2, 2, 0},  // transposed
      {"general", 8, 64, 128, {32, 32}, 4, 2, 1},  // transposed
      {"general", 4, 128, 128, {56, 56}, 3, 1, 1, 32},    {"general", 8, 512, 512, {14, 14}, 3, 1, 1, 32},
      {"general", 4, 256, 256, {500}, 3, 1, 1},           {"general", 2, 1, 512, {16000}, 10, 5, 0},
      {"general", 1, 32, 32, {16, 28, 28}, 3, 1, 1},      {"winograd", 8, 64, 64, {56, 56}, 3, 1, 1},
      {"winograd", 8, 256, 256, {14, 14}, 3, 1, 1},       {"winograd", 8, 512, 512, {7, 7}, 3, 1, 1},
      {"depthwise", 8, 32, 32, {112, 112}, 3, 1, 1, 32},  {"depthwise", 8, 144, 144, {56, 56}, 3, 2, 1, 144},
      {"depthwise", 8, 192, 192, {28, 28}, 3, 1, 1, 192}, {"depthwise", 8, 384, 384, {14, 14}, 3, 1, 1, 384},
      {"depthwise", 8, 960, 960, {7, 7}, 3, 1, 1, 960},   {"depthwise", 8, 192, 192, {28, 28}, 7, 1, 3, 192},
  };
}

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

Tensor floats(int64_t count) { return filled({DType::kF32, {count}}, 0.5); }

// Prints our GFLOP/s, counting a direct sum over the padding too, and returns our speed as a multiple of oneDNN's.
double compare(const ConvShape& shape, ConvPass pass) {
  const int64_t positions = shape.batch * element_count(shape.window.positions(shape.input));
  const int64_t weights = shape.out_channels * shape.in_channels / shape.groups * element_count(shape.window.size);
  Tensor x = floats(shape.batch * element_count(shape.input) * shape.in_channels);
  Tensor w = floats(weights), y = floats(positions * shape.out_channels);
  const float* a = (pass == ConvPass::kInputGrad ? y : x).data<float>();
  const float* b = (pass == ConvPass::kWeightGrad ? y : w).data<float>();
  auto* result = (pass == ConvPass::kForward ? y : pass == ConvPass::kInputGrad ? x : w).data<float>();

  const std::array convs = {make_conv(shape, pass), make_onednn_conv(shape, pass)};
  const auto scratch = allocate(std::max(convs[0]->scratch_bytes(), convs[1]->scratch_bytes()));
  std::array best = {HUGE_VAL, HUGE_VAL};
  for (int turn = 0; turn < 12; ++turn) {
    const double start = thread_seconds();
    convs[turn % 2]->run(a, b, result, scratch.get());
    best[turn % 2] = std::min(best[turn % 2], thread_seconds() - start);
  }
  fmt::print(" {:6.0f} {:5.2f}x", 2e-9 * static_cast<double>(positions * weights) / best[0], best[1] / best[0]);
  return best[1] / best[0];
}

void compare_layers(const std::string& filter) {
  fmt::print("{:52}{:>14}{:>14}{:>14}\n", "GFLOP/s, and speed beside oneDNN", "forward", "input grad", "weight grad");
  std::map<std::string, std::vector<double>> ratios;
  for (const Layer& layer : layers()) {
    if (layer.name().find(filter) == std::string::npos) continue;
    fmt::print("{:52}", layer.name());
    for (const ConvPass pass : {ConvPass::kForward, ConvPass::kInputGrad, ConvPass::kWeightGrad}) {
      ratios[layer.family].push_back(compare(layer.shape(), pass));
    }
    fmt::print("\n");
  }
  for (const auto& [family, values] : ratios) {
    double logs = 0;
    for (const double value : values) logs += std::log(value);
    fmt::print("{}: geometric mean {:.2f}x\n", family, std::exp(logs / static_cast<double>(values.size())));
  }
}

}  // namespace
}  // namespace gradloom::cpu

int main(int argc, char** argv) {
  gradloom::cpu::set_thread_count(1);
  if (dnnl::get_effective_cpu_isa() == dnnl::cpu_isa::avx2) hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_ZEN4);
  gradloom::cpu::compare_layers(argc > 1 ? argv[1] : "");
}
