// The gradient as an ONNX model of its own.
#include "ir/rewrite.h"
#include "onnx/emit.h"
#include "onnx/file.h"
#include "ops/ops.h"
#include "session/dataset_access.h"
#include "session/gradient_step.h"

namespace gradloom {
namespace {

bool is_specialized(const GradientStep& step, const std::string& name) {
  return std::ranges::find(step.specialized, name) != step.specialized.end();
}

// Whatever is an initializer will train when the model is read again. That must not happen to a running statistic, or
// to a weight that a shape was computed from.
bool stays_a_weight(const GradientStep& step, const Weight& weight) {
  return weight.is_trainable || (weight.kind == Weight::Kind::kWeight && !is_specialized(step, weight.name));
}

// ONNX has no assertion, but an index out of range fails a run, and runtimes then name the node. This makes each of the
// outputs wait for a gather whose index is in range only while `array` has these contents.
void require_contents(const std::string& name, Value array, const Tensor& contents, Values& outputs) {
  Builder& builder = array.builder();
  const Builder::Scope scope(builder, {.source = strf("'{}' must be as it was when this model was written", name)});
  const Value expected = constant(builder, contents);
  Value is_same = equal(array, expected);
  if (is_float(array.dtype())) {
    const Value expects_nan = is_nan(expected);
    is_same = is_same | (is_nan(array) & expects_nan);
  }
  const Value differences = sum_all(convert(~is_same, DType::kI64));
  const Value one = gather(constant(builder, filled({DType::kF32, {1}}, 1)), differences, 0);
  for (Value& output : outputs) {
    const Node* producer = output.producer();
    const Builder::Scope own(builder, producer != nullptr ? producer->origin : Origin());
    output = output * convert(one, output.dtype());
  }
}

// The step's graph, with its inputs named as the user knows them. Fills in the `weights` among those.
Graph gradient_graph(const GradientStep& step, Arrays& weights) {
  StepGraph traced(step.workspace, step.loaded.batch);
  const Graph graph = traced.builder().finish(step.build(traced));
  const std::vector<onnx::Port>& ports = step.network.ports();

  Builder builder;
  Values inputs;
  for (size_t i = 0; i < ports.size(); ++i) inputs.push_back(builder.input(step.loaded.batch.types[i], ports[i].name));
  for (const std::string& key : sublist(graph.input_names, std::ssize(ports))) {
    const Weight& weight = *std::ranges::find(step.network.weights(), key, &Weight::key);
    const Tensor& value = step.workspace.state().at(key);
    if (stays_a_weight(step, weight)) weights[weight.name] = value;
    inputs.push_back(weights.contains(weight.name) ? builder.input(type_of(value), weight.name)
                                                   : constant(builder, value));
  }
  Values outputs = replay(builder, graph, inputs);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!is_specialized(step, ports[i].name)) continue;
    step.network.notify(
        strf("a shape depends on the contents of '{}', so the gradient model fails on any others", ports[i].name));
    require_contents(ports[i].name, inputs[i], step.loaded.buffers[i], outputs);
  }
  return remove_dead_nodes(builder.finish(outputs));
}

bool draws_random_numbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is(elementwise_op(ScalarOp::kHash)); });
}

// The model would take what the feed made of an array, which is not what the user has.
void check_arrays_unchanged(const GradientStep& step, const Dataset& data) {
  for (size_t i = 0; i < step.network.ports().size(); ++i) {
    const std::string& name = step.network.ports()[i].name;
    const Tensor& fed = step.feed.array(i);
    check(identical(converted(DatasetAccess::of(data).at(name), fed.dtype()).reshaped(fed.shape()), fed),
          "the labels in '{}' are not the classes' positions, which a gradient model takes; write an .npz file instead",
          name);
  }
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
  check_output(path, model.files());
  with_gradient_step(model, data, options, [&](const GradientStep& step) {
    check_arrays_unchanged(step, data);
    onnx::Model gradient = emit(step);
    gradient.data_files = model.files();  // so that its own external data takes none of their names
    onnx::write_model(gradient, path);
  });
}

}  // namespace gradloom
