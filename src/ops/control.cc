#include "ops/control.h"

namespace gradloom {
namespace {

const Type& condition_type() {
  static const Type type = {DType::kBool, {}};
  return type;
}

void check_types(const char* what, const Types& found, const Types& expected) {
  if (found != expected) fail("{} ({}) should be ({})", what, join(found), join(expected));
}

// Passes iterate to a fixed point at each level of a nest of loops, so their time is exponential in its depth.
constexpr int kMaxLoopNesting = 10;

int loop_depth(const Graph& graph) {
  int depth = 0;
  for (const Node& node : graph.nodes) {
    const int own = node.is(op::kScan) || node.is(op::kWhile) ? 1 : 0;
    for (const Region& region : node.regions) depth = std::max(depth, own + loop_depth(*region));
  }
  return depth;
}

void check_loop_depth(const Graph& body) {
  check(loop_depth(body) < kMaxLoopNesting, "loops are nested past the limit of {}", kMaxLoopNesting);
}

Types region_results(const Graph& region, const Types& arguments) {
  check_types("the region's inputs", region.types(region.inputs), arguments);
  check(!region.outputs.empty(), "the region has no outputs");
  return region.types(region.outputs);
}

Types infer_call(const Signature& n) { return region_results(*n.regions[0], n.operands); }

Types infer_if(const Signature& n) {
  check_types("the condition", {n[0]}, {condition_type()});
  Types results = region_results(*n.regions[0], sublist(n.operands, 1));
  check_types("the second branch's results", region_results(*n.regions[1], sublist(n.operands, 1)), results);
  return results;
}

Types infer_scan(const Signature& n) {
  check_loop_depth(*n.regions[0]);
  const auto [carried, scanned, length, reverse] = ScanLayout::of(n.attributes);
  const int64_t count = std::ssize(n.operands);
  check(carried >= 0 && carried <= count && scanned >= 0 && scanned <= count - carried && length >= 0,
        "the counts do not fit the operands");
  Types arguments = n.operands;
  for (int64_t i = carried; i < carried + scanned; ++i) {
    check(n[i].rank() > 0 && n[i].shape[0] == length, "operand {} should have {} rows", i, length);
    arguments[i] = row_type(n[i]);
  }
  Types results = region_results(*n.regions[0], arguments);
  check_types("the values carried on", sublist(results, 0, std::min<int64_t>(carried, std::ssize(results))),
              sublist(arguments, 0, carried));
  for (int64_t i = carried; i < std::ssize(results); ++i) results[i] = stacked_type(results[i], length);
  return results;
}

Types infer_while(const Signature& n) {
  check_loop_depth(*n.regions[0]);
  check_types("the condition", {n[0]}, {condition_type()});
  const Types results = region_results(*n.regions[0], sublist(n.operands, 1));
  check(results.size() >= 2 && results.size() <= n.operands.size(), "expected a condition, then the carried values");
  check_types("the region's results", results, sublist(n.operands, 0, std::ssize(results)));
  return sublist(results, 1);
}

}  // namespace

const Op op::kCall = {
    .name = "call",
    .operands = {0, Arity::kAny},
    .infer =
        [](const Signature& n) {
          n.attributes[attr::kRecompute];
          return infer_call(n);
        },
    .regions = 1,
};
const Op op::kIf = {.name = "if", .operands = {1, Arity::kAny}, .infer = infer_if, .regions = 2};
const Op op::kScan = {.name = "scan", .operands = {0, Arity::kAny}, .infer = infer_scan, .regions = 1};
const Op op::kWhile = {.name = "while", .operands = {2, Arity::kAny}, .infer = infer_while, .regions = 1};
const Op op::kFused = {.name = "fused", .operands = {0, Arity::kAny}, .infer = infer_call, .regions = 1};
const Op op::kJoined = {.name = "joined", .operands = {0, Arity::kAny}, .infer = infer_call, .regions = 1};

const Op op::kStopGradient = {
    .name = "stop_gradient",
    .operands = {1},
    .infer = [](const Signature& n) { return n.operands; },
    .gradient = no_gradient,
    .decompose = [](const Values& x, const Attributes&) { return x; },
    .axes = kEachElement,
};

ScanLayout ScanLayout::of(const Attributes& attributes) {
  return {attributes[attr::kCarried], attributes[attr::kScanned], attributes[attr::kLength],
          attributes[attr::kReverse]};
}

Attributes ScanLayout::attributes() const {
  return {{attr::kCarried, carried}, {attr::kScanned, scanned}, {attr::kLength, length}, {attr::kReverse, reverse}};
}

Type row_type(const Type& type) {
  check(type.rank() > 0, "a scalar has no rows");
  return {type.dtype, sublist(type.shape, 1)};
}

Type stacked_type(const Type& row, int64_t length) { return {row.dtype, chain(Shape{length}, row.shape)}; }

Value stop_gradient(Value x) { return x.builder().add(op::kStopGradient, {x}); }

}  // namespace gradloom
