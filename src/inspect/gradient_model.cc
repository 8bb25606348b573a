// The gradient as an ONNX model of its own.
#include "inspect/emitting.h"
#include "inspect/gradient_step.h"
#include "ir/rewrite.h"
#include "onnx/emit/emit.h"
#include "onnx/format/file.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// The step's graph, with its inputs named as the user knows them. Fills in the `weights` among those.
Graph gradient_graph(const GradientStep& step, Arrays& weights) {
  StepGraph traced(step.workspace, step.loaded.batch);
  const Graph graph = traced.builder().finish(step.build(traced));
  const std::vector<onnx::Port>& ports = step.network.ports();

  Builder builder;
  Values inputs;
  for (size_t i = 0; i < ports.size(); ++i) inputs.push_back(builder.input(step.loaded.batch.types[i], ports[i].name));
  for (const StateKey& key : traced.keys()) {
    const Weight& weight = *std::ranges::find(step.network.weights(), key, &Weight::key);
    const Tensor& value = step.workspace.state().at(key);
    if (stays_a_weight(weight, step.specialized)) weights[weight.name] = value;
    inputs.push_back(weights.contains(weight.name) ? builder.input(type_of(value), weight.name)
                                                   : constant(builder, value));
  }
  Values outputs = replay(builder, graph, inputs);
  require_specialized(step.network, step.specialized, step.loaded, inputs, outputs);
  return remove_dead_nodes(builder.finish(outputs));
}

bool draws_random_numbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is(elementwise_op(ScalarOp::kHash)); });
}

onnx::Model emit(const GradientStep& step) {
  Arrays weights;
  Graph graph = gradient_graph(step, weights);
  if (draws_random_numbers(graph)) {
    step.network.notify(
        "the gradient model draws the same random numbers on every run; --dropout off leaves out Dropout");
  }
  for (const char* pass : {"inline", "dead-code", "simplify", "fold-constants", "cse"})
    graph = run_pass(find_pass(pass), graph);
  onnx::Names outputs;
  for (const std::string& name : step.wrt) outputs.push_back(name + "_grad");
  outputs.emplace_back("loss");
  return with_context("the gradient model",
                      [&] { return onnx::emit_model(onnx::emit_graph(graph, outputs, weights)); });
}

}  // namespace

void write_gradient_model(const std::string& path, const Model& model, const Dataset& data,
                          const GradientOptions& options) {
  Files files;
  if (options.objective.loss_model) files.reads(*options.objective.loss_model);
  files.reads(model).reads(data).uses(options.run).writes("the gradient model", path).check();
  with_gradient_step(model, data, options, [&](const GradientStep& step) {
    const onnx::Names renumbered = renumbered_arrays(step.network, step.feed, data);
    check(renumbered.empty(),
          "the labels in '{}' are not the classes' positions, which a gradient model takes; write an .npz file instead",
          join(renumbered, "', '"));
    onnx::write_model(emit(step), path, options.run.notify);
  });
}

}  // namespace gradloom
