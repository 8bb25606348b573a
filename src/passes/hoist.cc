// Moves work out of scans: what is the same in every iteration, the transposing of a captured matrix, and a running
// sum of products. The last is a recurrent weight's gradient, which becomes one large product after the loop.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

class Hoister {
 public:
  Hoister(Builder& outer, const Node& scan, Values operands)
      : outer_(outer),
        scan_(scan),
        body_(*scan.regions[0]),
        layout_(ScanLayout::of(scan.attributes)),
        operands_(std::move(operands)),
        uses_(body_.use_counts()),
        inside_(body_.values.size()),
        outside_(body_.values.size()) {}

  Values run() {
    assign(inside_, body_.inputs, inner_.inputs_like(body_));
    const int64_t first_captured = layout_.carried + layout_.scanned;
    assign(outside_, sublist(body_.inputs, first_captured), sublist(operands_, first_captured));
    for (const Node& node : body_.nodes) add(node);

    ValueIds outputs = body_.outputs;
    std::vector<const Node*> products(layout_.carried);
    for (int64_t i = 0; i < layout_.carried; ++i) {
      products[i] = summed_product(i);
      if (products[i] == nullptr) continue;
      outputs[i] = body_.inputs[i];
      for (const ValueId factor : products[i]->operands) {
        if (std::find(outputs.begin() + layout_.carried, outputs.end(), factor) == outputs.end()) {
          outputs.push_back(factor);
        }
      }
    }
    const Region region = make_region(remove_dead_nodes(inner_.finish(look_up(inside_, outputs))));
    Values results = outer_.add_multiple(op::kScan, operands_, scan_.attributes, {region});

    const auto all_rows = [&](ValueId factor) {
      const auto scanned =
          std::find(body_.inputs.begin() + layout_.carried, body_.inputs.end(), factor) - body_.inputs.begin();
      const auto stacked = std::find(outputs.begin() + layout_.carried, outputs.end(), factor) - outputs.begin();
      const Value stack = scanned < first_captured ? operands_[scanned] : results[stacked];
      return reshape(stack, {stack.dim(0) * stack.dim(1), stack.dim(2)});
    };
    for (int64_t i = 0; i < layout_.carried; ++i) {
      if (products[i] == nullptr) continue;
      const Value left = all_rows(products[i]->operands[0]);
      results[i] = operands_[i] + product(left, true, all_rows(products[i]->operands[1]), false);
    }
    return sublist(results, 0, std::ssize(scan_.results));
  }

 private:
  Value capture(Value value) {
    operands_.push_back(value);
    return inner_.input(value.type());
  }

  void add(const Node& node) {
    const Builder::Scope inner_scope(inner_, node.origin);
    const Values outer_operands = look_up(outside_, node.operands);
    if (std::ranges::count(outer_operands, Value()) == 0) {
      const Values results = outer_.copy(node, outer_operands);
      assign(outside_, node.results, results);
      // These cost next to nothing inside, and would take memory outside.
      const bool is_free = node.operands.empty() || is_view(node) || node.is(op::kDequantize);
      for (size_t i = 0; !is_free && i < results.size(); ++i) inside_[node.results[i]] = capture(results[i]);
      if (!is_free) return;
    }
    Values operands = look_up(inside_, node.operands);
    Attributes attributes = node.attributes;
    if (node.is(op::kMatmul) && attributes[attr::kTransposeB] && outer_operands[1] && !outer_operands[0] &&
        !operands[1].is(op::kDequantize)) {
      operands[1] = capture(matrix_transpose(outer_operands[1]));
      attributes = attributes.with(attr::kTransposeB, false);
    }
    assign(inside_, node.results, inner_.add_multiple(*node.op, operands, attributes, node.regions));
  }

  // The a^T b that a carried value adds to itself, if that is all that happens to it.
  const Node* summed_product(int64_t carried) const {
    const ValueId sum = body_.inputs[carried];
    const Node* add = body_.producer(body_.outputs[carried]);
    if (add == nullptr || !add->is(elementwise_op(ScalarOp::kAdd)) || add->operands[0] != sum) return nullptr;
    const Node* term = body_.producer(add->operands[1]);
    if (term == nullptr || !term->is(op::kMatmul) || uses_[sum] != 1 || uses_[add->results[0]] != 1) return nullptr;
    const bool is_outer_product = term->attributes[attr::kTransposeA] && !term->attributes[attr::kTransposeB];
    const bool varies = !outside_[term->operands[0]] && !outside_[term->operands[1]];
    return is_outer_product && varies && term->operands.size() == 2 && body_.type(sum).rank() == 2 ? term : nullptr;
  }

  Builder& outer_;
  const Node& scan_;
  const Graph& body_;
  ScanLayout layout_;
  Values operands_;
  std::vector<int> uses_;
  Builder inner_;
  Values inside_;   // for each of the body's values
  Values outside_;  // for those that are the same in every iteration
};

}  // namespace

Graph hoist_from_loops(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node, const Values& operands) {
    const bool repeats = node.is(op::kScan) && ScanLayout::of(node.attributes).length > 1;
    return repeats ? Hoister(builder, node, operands).run() : builder.copy(node, operands);
  });
}

}  // namespace gradloom
