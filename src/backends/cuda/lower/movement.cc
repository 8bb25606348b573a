// In each of these a thread writes one pack of the result, and works out where that comes from.
#include <numeric>

#include "backends/cuda/codegen/sort.h"
#include "backends/cuda/lower/lowering.h"
#include "base/shape.h"

namespace gradloom::cuda {
namespace {

constexpr const char* kPadAxis = R"(
  {
    const Index distance = i / $span % $outer_length - ($start), at = distance / ($step);
    is_inside = is_inside && distance % ($step) == 0 && at >= 0 && at < $length;
    from = is_inside ? from * $length + at : 0;
  })";

constexpr const char* kPad = R"(
  bool is_inside = true;
  Index from = 0;$axes
  Pack<y_t, kWidth> pack;
  if (is_inside) pack = load<kWidth>(aligned, x + from);
  else FOR_LANES pack.lanes[lane] = *fill;
  store(aligned, y + i, pack);
)";

// The parts side by side make `kRun` of each row of the result, from `kStart`.
constexpr const char* kConcat = R"(
  const Index row = i / kRun, at = i % kRun;
  const y_t* from = $choice nullptr;
  store(aligned, y + row * kRow + kStart + at, load<kWidth>(aligned, from));
)";
constexpr int64_t kPartsPerKernel = 32;

constexpr const char* kGather = R"(
  const Index outer = i / kInner / kCount, row = wrap_index(indices[i / kInner % kCount], kLength, fault, failed);
  Pack<y_t, kWidth> pack = {};
  if (row >= 0) pack = convert<y_t>(load<kWidth>(aligned, x + (outer * kLength + row) * kInner + i % kInner));
  store(aligned, y + i, pack);
)";

}  // namespace

PreparedKernel lower_pad(const Lowering& n) {
  const Ints& starts = n.attributes[attr::kStarts];
  const Ints& steps = n.attributes[attr::kSteps];
  const Shape& shape = n.result.shape;
  const Ints spans = dense_strides(shape);
  Code code = {.parameters = {packed("x", n[0]), {"fill", n[1]}, packed("y", n.result)}};
  if (!shape.empty() && steps.back() == 1) {
    code.width = pack_width(std::gcd(std::gcd(shape.back(), n[0].shape.back()), starts.back()), n.results);
  }
  std::string axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    axes += substitute(kPadAxis, {{"$span", std::to_string(spans[axis])},
                                  {"$outer_length", std::to_string(shape[axis])},
                                  {"$start", std::to_string(starts[axis])},
                                  {"$step", std::to_string(steps[axis])},
                                  {"$length", std::to_string(n[0].shape[axis])}});
  }
  code.body = substitute(kPad, {{"$axes", axes}});
  launch_each(n.sequence, code, n.result.size());
  return n.sequence.finish();
}

PreparedKernel lower_concat(const Lowering& n) {
  const int64_t rows = element_count(n.result.shape, 0, n.attributes[attr::kAxis]);
  int64_t common_run = 0;
  for (const Array& part : n.operands) common_run = std::gcd(common_run, part.size() / rows);

  int64_t start = 0;
  for (int64_t first = 0; first < std::ssize(n.operands); first += kPartsPerKernel) {
    Code code = {.parameters = {packed("y", n.result)}, .width = pack_width(common_run, n.results)};
    std::string choice;
    int64_t run = 0;
    for (const Array& part : sublist(n.operands, first, std::min(first + kPartsPerKernel, std::ssize(n.operands)))) {
      const int64_t length = part.size() / rows;
      if (length == 0) continue;
      code.parameters.push_back(packed(strf("x{}", code.parameters.size()), part));
      choice +=
          strf("at < {} ? {} + (row * {} + at - {}) :\n    ", run + length, code.parameters.back().name, length, run);
      run += length;
    }
    code.sizes = {{"kRow", n.result.size() / rows}, {"kStart", start}, {"kRun", run}};
    code.body = substitute(kConcat, {{"$choice", choice}});
    launch_each(n.sequence, code, rows * run);
    start += run;
  }
  return n.sequence.finish();
}

PreparedKernel lower_gather(const Lowering& n) {
  const Fold fold = Fold::of(n[0].shape, {n.attributes[attr::kAxis]});
  const Code code = {
      .parameters = chain(std::vector{packed("x", n[0]), {"indices", n[1]}, packed("y", n.result)},
                          n.faults.for_indices(n.spec.origin.source, fold.length)),
      .sizes = {{"kLength", fold.length}, {"kInner", fold.inner}, {"kCount", n[1].size()}},
      .width = pack_width(fold.inner, n.results),
      .body = kGather,
  };
  launch_each(n.sequence, code, n.result.size());
  return n.sequence.finish();
}

PreparedKernel lower_arg_sort(const Lowering& n) {
  launch_sort(n.sequence, n[0], n.attributes[attr::kDescending], n.result);
  return n.sequence.finish();
}

}  // namespace gradloom::cuda
