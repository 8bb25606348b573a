// Graphs, and the nodes that hold graphs.
#include "onnx/emit/emit.h"

#include "onnx/emit/lowering.h"
#include "onnx/emit/operators.h"
#include "ops/control.h"

namespace gradloom::onnx {
namespace {

using Arguments = std::vector<Emitted>;

Port port(const std::string& name, const Type& type) { return {name, type.dtype, type.shape, Names(type.rank())}; }

Names names_of(const Arguments& values) {
  Names names;
  for (const Emitted& value : values) names.push_back(value.name);
  return names;
}

Arguments named(const Names& names, const Types& types) {
  Arguments values;
  for (size_t i = 0; i < names.size(); ++i) values.push_back({.name = names[i], .is_scalar = types[i].rank() == 0});
  return values;
}

class Emitter {
 public:
  explicit Emitter(const Names& reserved) : namer_(reserved) {}

  // Adds the nodes and the outputs of `graph` to `target`. Without `names`, the outputs get new ones.
  void emit(const Graph& graph, const Arguments& inputs, const Origin& owner, const Names& names, GraphDef& target) {
    Arguments values(graph.values.size());
    assign(values, graph.inputs, inputs);
    for (const Node& node : graph.nodes) {
      const NodeWriter out = {target, namer_, node.origin};
      const Arguments operands = look_up(values, node.operands);
      assign(values, node.results,
             node.regions.empty() ? emit_operator(out, graph, node, operands)
                                  : named(emit_control(out, node, operands), graph.types(node.results)));
    }
    // An output may be an input, an outer value or another output, and ONNX wants a node for each.
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const ValueId output = graph.outputs[i];
      const Node* producer = graph.producer(output);
      NodeWriter{target, namer_, producer != nullptr ? producer->origin : owner}.add("Identity", {values[output].name});
      std::string& name = target.nodes.back().outputs[0];
      if (!names.empty()) name = names[i];
      target.outputs.push_back(port(name, graph.type(output)));
    }
    const std::set<std::string> needed = remove_unneeded_nodes(target, onnx::names_of(target.outputs));
    std::erase_if(target.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
  }

 private:
  // A region's trailing inputs are `captured`, which a subgraph reads by name. ONNX passes `unused` before the others.
  AttributeDef subgraph(const Graph& region, const Origin& owner, const Arguments& captured, const Types& unused = {}) {
    GraphDef body;
    const Types own = sublist(region.types(region.inputs), 0, std::ssize(region.inputs) - std::ssize(captured));
    for (const Type& type : chain(unused, own)) body.inputs.push_back(port(namer_.fresh("argument"), type));
    const Arguments arguments = named(sublist(onnx::names_of(body.inputs), std::ssize(unused)), own);
    emit(region, chain(arguments, captured), owner, {}, body);
    return std::make_shared<const GraphDef>(std::move(body));
  }

  Names emit_control(const NodeWriter& out, const Node& node, const Arguments& operands) {
    const Graph& region = *node.regions[0];
    const size_t results = node.results.size();
    if (node.is(op::kIf)) {
      const Arguments captured = sublist(operands, 1);
      return out.add_multiple("If", {operands[0].name}, results,
                              {{"then_branch", subgraph(region, node.origin, captured)},
                               {"else_branch", subgraph(*node.regions[1], node.origin, captured)}});
    }
    if (node.is(op::kWhile)) {
      const int64_t passed = 1 + std::ssize(node.results);
      const Types counter_and_condition = {{DType::kI64, {}}, {DType::kBool, {}}};
      return out.add_multiple(
          "Loop", chain(Names{""}, names_of(sublist(operands, 0, passed))), results,
          {{"body", subgraph(region, node.origin, sublist(operands, passed), counter_and_condition)}});
    }
    const ScanLayout layout = ScanLayout::of(node.attributes);
    const int64_t passed = layout.carried + layout.scanned;
    const int64_t stacked = std::ssize(node.results) - layout.carried;
    AttributeDefs attributes = {{"body", subgraph(region, node.origin, sublist(operands, passed))},
                                {"num_scan_inputs", layout.scanned}};
    if (layout.reverse) attributes["scan_input_directions"] = Ints(layout.scanned, 1);
    if (layout.reverse && stacked > 0) attributes["scan_output_directions"] = Ints(stacked, 1);
    return out.add_multiple("Scan", names_of(sublist(operands, 0, passed)), results, attributes);
  }

  Namer namer_;
};

}  // namespace

Namer::Namer(const Names& reserved) {
  for (const std::string& name : reserved) {
    check(!name.empty(), "an input or an output has no name");
    check(reserved_.insert(name).second,
          "two of the inputs, weights and outputs would be named '{}'; rename that input or weight", name);
  }
}

std::string Namer::fresh(const std::string& stem) {
  while (true) {
    std::string name = strf("{}_{}", stem, count_++);
    if (!reserved_.contains(name)) return name;
  }
}

Names NodeWriter::add_multiple(const std::string& op_type, Names inputs, size_t outputs,
                               AttributeDefs attributes) const {
  Names names(outputs);
  for (std::string& name : names) name = namer.fresh(origin.source.empty() ? op_type : origin.source + "/" + op_type);
  graph.nodes.push_back({.name = names[0],
                         .op_type = op_type,
                         .inputs = std::move(inputs),
                         .outputs = names,
                         .attributes = std::move(attributes),
                         .metadata = {{kRoleKey, role_name(origin.role)}}});
  return names;
}

GraphDef emit_graph(const Graph& graph, const Names& outputs, const std::map<std::string, Tensor>& weights) {
  check(outputs.size() == graph.outputs.size(), "{} outputs have {} names", graph.outputs.size(), outputs.size());
  const Types types = graph.types(graph.inputs);
  GraphDef model;
  for (size_t i = 0; i < types.size(); ++i) {
    const std::string& name = graph.input_names[i];
    if (const auto weight = weights.find(name); weight != weights.end()) {
      check(type_of(weight->second) == types[i], "the weight '{}' is {}, expected {}", name, type_of(weight->second),
            types[i]);
      model.initializers[name] = {weight->second};
    } else {
      model.inputs.push_back(port(name, types[i]));
    }
  }
  Emitter(chain(graph.input_names, outputs))
      .emit(lower_for_emission(graph), named(graph.input_names, types), {}, outputs, model);
  return model;
}

}  // namespace gradloom::onnx
