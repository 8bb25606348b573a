#include "reference/budget.h"

#include "base/affordable.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/window.h"

namespace gradloom::reference {
namespace {

constexpr int64_t kMaxComputed = int64_t{1} << 28;
constexpr int64_t kMaxComputedPerStored = 1024;
// What else takes time, as so many elements.
constexpr double kNodeCost = 16;
constexpr double kMultiplyAddCost = 1.0 / 32;

// An empty tensor's other axes may still be walked.
double extent(const Shape& shape) {
  double product = 1;
  for (const int64_t length : shape) product *= static_cast<double>(std::max<int64_t>(length, 1));
  return product;
}

double largest(const Types& types) {
  double most = 0;
  for (const Type& type : types) most = std::max(most, extent(type.shape));
  return most;
}

double convolution_cost(const Shape& weights, const Shape& y) {
  return extent(sublist(y, 0, std::ssize(y) - 1)) * (extent(sublist(weights, 2)) + extent(weights) * kMultiplyAddCost);
}

// Of the nodes that read an element many times.
double repeated_reads(const Node& node, const Types& operands, const Shape& result) {
  if (node.is(op::kConv)) return convolution_cost(operands[1].shape, result);
  if (node.is(op::kConvInputGrad)) return convolution_cost(operands[1].shape, operands[0].shape);
  if (node.is(op::kConvWeightGrad)) return convolution_cost(result, operands[1].shape);
  if (node.is(op::kMaxPool)) return extent(result) * extent(node.attributes[attr::kSize]);
  if (node.is(op::kMatmul)) return extent(operands[0].shape) * static_cast<double>(result.back()) * kMultiplyAddCost;
  return 0;
}

}  // namespace

Budget::Budget(int64_t stored)
    : limit_(static_cast<double>(affordable(kMaxComputed) + affordable(kMaxComputedPerStored) * stored)) {}

void Budget::spend_on(const Graph& graph, const Node& node) {
  const Types operands = graph.types(node.operands);
  const Types results = graph.types(node.results);
  const bool reads_part = node.is(op::kSlice) || node.is(op::kGather);
  double written = 0;
  for (const Type& result : results) written += extent(result.shape);
  spend(kNodeCost + std::max(written, reads_part ? 0 : largest(operands)) +
        repeated_reads(node, operands, results[0].shape));
}

void Budget::spend_on_entering(const Graph& region) { spend(kNodeCost + static_cast<double>(region.inputs.size())); }

void Budget::spend(double elements) {
  spent_ += elements;
  check(spent_ <= limit_,
        "a value that is needed before the run, such as a shape, takes more work than the limit of {} elements; does "
        "it depend on a huge tensor, or on a loop that never ends?",
        limit_);
}

}  // namespace gradloom::reference
