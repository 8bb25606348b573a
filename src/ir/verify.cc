#include "ir/verify.h"

#include "ir/op.h"

namespace gradloom {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), defined_(graph.values.size()) {}

  void run() {
    check(graph_.inputs.size() == graph_.input_names.size(), "the inputs and their names differ in number");
    for (const ValueId input : graph_.inputs) define(input, Graph::kNoProducer);
    int index = 0;
    for (const Node& node : graph_.nodes) {
      with_context(strf("node {} ({})", index, node.op->name), [&] { visit(node, index); });
      ++index;
    }
    for (const ValueId output : graph_.outputs) use(output);
  }

 private:
  bool exists(ValueId value) const { return value >= 0 && value < std::ssize(defined_); }

  void define(ValueId value, int producer) {
    check(exists(value) && !defined_[value], "%{} is defined twice, or has no type", value);
    check(graph_.values[value].producer == producer, "%{} records another producer", value);
    defined_[value] = true;
  }

  void use(ValueId value) const { check(exists(value) && defined_[value], "%{} is used before it is defined", value); }

  // Forward extraction relies on this. A node without operands, such as a constant, may serve every role.
  void check_role(const Node& node, ValueId operand) const {
    const Node* producer = graph_.producer(operand);
    if (node.origin.role > Role::kLoss || producer == nullptr || producer->operands.empty()) return;
    check(producer->origin.role <= node.origin.role || producer->origin.role == Role::kCommunicate,
          "it uses %{}, which belongs to a later part of the step", operand);
  }

  void visit(const Node& node, int index) {
    for (const ValueId operand : node.operands) {
      use(operand);
      check_role(node, operand);
    }
    for (const Region& region : node.regions) verify(*region);
    for (const ValueId result : node.results) define(result, index);
    const Types expected = infer_types(graph_, node);
    const Types found = graph_.types(node.results);
    if (found != expected) fail("its results are {}, but its type rule gives {}", join(found), join(expected));
  }

  const Graph& graph_;
  Flags defined_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).run(); }

}  // namespace gradloom
