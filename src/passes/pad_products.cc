// Pads the matrices of a 16-bit product until each row is a whole number of 16 bytes, which a GPU's fast kernels need.
// A padded result is handed on as it is where the reader can take it, so logits over an odd vocabulary are never
// copied.
#include <map>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

constexpr int64_t kRowGrain = 8;
// A smaller product takes less time than the copies would.
constexpr double kLeastPaddedWork = 1 << 22;

class ProductPadder {
 public:
  explicit ProductPadder(const Graph& graph) : graph_(graph) {}

  Values add(Builder& builder, const Node& node, const Values& operands) {
    const Node& core = core_of(node);
    Value result;
    if (core.is(op::kMatmul)) result = add_product(node, operands);
    if (core.is(op::kCrossEntropy) || core.is(op::kCrossEntropyGrad)) result = add_cross_entropy(node, operands);
    return result ? Values{result} : builder.copy(node, operands);
  }

 private:
  struct Padded {
    Value whole;
    bool is_zero;  // the padding
  };

  Value padded(Value x, const Shape& shape, bool needs_zeros) {
    if (x.shape() == shape) return x;
    Padded& known = padded_[x.id()];
    if (!known.whole || known.whole.shape() != shape || (needs_zeros && !known.is_zero)) {
      known = {pad(x, scalar(x.builder(), x.dtype(), 0), shape, Ints(x.rank()), Ints(x.rank(), 1)), true};
    }
    return known.whole;
  }

  // The node on larger operands, and the part of its result that it had before.
  Value add_larger(const Node& node, const Attributes& attributes, const Values& operands, bool pads_with_zeros) {
    Builder& builder = operands[0].builder();
    Node core = core_of(node);
    core.attributes = attributes;
    const Type& type = graph_.type(node.results[0]);
    const Value whole =
        (node.is(op::kFused) ? add_stored(builder, core, operands, {type}) : builder.copy(core, operands))[0];
    const Value part = slice(whole, type.shape, Ints(type.rank()), Ints(type.rank(), 1));
    padded_[part.id()] = {whole, pads_with_zeros};
    return part;
  }

  Value add_product(const Node& node, const Values& x) {
    const Attributes& attributes = core_of(node).attributes;
    if (!is_half(x[0].dtype()) || x[0].rank() != 2) return {};
    const bool transpose_a = attributes[attr::kTransposeA], transpose_b = attributes[attr::kTransposeB];
    const Ints old = {x[0].dim(transpose_a ? 1 : 0), x[1].dim(transpose_b ? 0 : 1), x[0].dim(transpose_a ? 0 : 1)};
    const int64_t m = round_up(old[0], transpose_a ? kRowGrain : 1), n = round_up(old[1], kRowGrain);
    const int64_t k = round_up(old[2], !transpose_a || transpose_b ? kRowGrain : 1);
    if (old == Ints{m, n, k} || static_cast<double>(x[0].size()) * static_cast<double>(old[1]) < kLeastPaddedWork)
      return {};
    Values operands = {padded(x[0], transpose_a ? Shape{k, m} : Shape{m, k}, k > old[2]),
                       padded(x[1], transpose_b ? Shape{n, k} : Shape{k, n}, k > old[2])};
    if (x.size() == 3) operands.push_back(padded(x[2], x[2].rank() == 1 ? Shape{n} : Shape{m, n}, false));
    return add_larger(node, attributes, operands, false);
  }

  Value add_cross_entropy(const Node& node, Values x) {
    const auto found = padded_.find(x[0].id());
    if (found == padded_.end() || found->second.whole.dim(0) != x[0].dim(0)) return {};
    const Attributes& attributes = core_of(node).attributes;
    const int64_t classes = class_count(std::exchange(x[0], found->second.whole).type(), attributes);
    return add_larger(node, attributes.with(attr::kClasses, classes), x, true);
  }

  const Graph& graph_;
  std::map<ValueId, Padded> padded_;
};

}  // namespace

Graph pad_products(const Graph& graph) {
  ProductPadder padder(graph);
  return rewrite(graph, std::bind_front(&ProductPadder::add, &padder));
}

}  // namespace gradloom
