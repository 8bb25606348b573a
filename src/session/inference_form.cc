#include "session/inference_form.h"

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "session/backward.h"
#include "session/emitting.h"

namespace gradloom {
namespace {

class InferenceTracer {
 public:
  InferenceTracer(const PlannedStep& step, const Graph& training)
      : step_(step),
        options_({.seed = step.options.seed, .disabled_passes = step.options.disabled_passes}),
        inputs_(builder_.inputs_like(training)) {
    for (size_t i = step.network.ports().size(); i < inputs_.size(); ++i) state_[training.input_names[i]] = inputs_[i];
  }

  InferenceForm run() {
    Workspace workspace(options_, Workspace::Purpose::kPlanning);
    Values values = trace(step_.network, workspace);
    const std::vector<onnx::Port>& outputs = step_.file.graph.outputs;
    try {
      values = chain(values, trace_outputs(outputs));
    } catch (const Error&) {
      for (const onnx::Port& output : outputs) values = chain(values, trace_or_report(output));
    }
    form_.graph = workspace.compiler().portable(builder_.finish(values));
    return std::move(form_);
  }

 private:
  Values trace_or_report(const onnx::Port& output) {
    try {
      return trace_outputs({output});
    } catch (const Error& error) {
      step_.network.notify(strf("the written step leaves out the output '{}': {}", output.name, error.what()));
      return {};
    }
  }

  // A network with losses imports only what those read, so the outputs take one without.
  Values trace_outputs(const std::vector<onnx::Port>& outputs) {
    onnx::Model model = step_.file;
    model.graph.outputs = outputs;
    Workspace workspace(options_, Workspace::Purpose::kPlanning);
    Values values = trace(Network(model, {}, step_.tuning, step_.data, options_, workspace), workspace);
    form_.outputs = chain(form_.outputs, onnx::names_of(outputs));
    return values;
  }

  // Gives the network's loss if it has one, and otherwise its outputs.
  Values trace(const Network& network, Workspace& workspace) {
    const onnx::Names given = onnx::names_of(step_.network.ports());
    Batch batch;
    Values arguments;
    for (const onnx::Port& port : network.ports()) {
      check(onnx::has(given, port.name), "it needs the input '{}', and the loss does not", port.name);
      const auto array = std::ranges::find(given, port.name) - given.begin();
      batch.types.push_back(step_.loaded.batch.types[array]);
      batch.data.push_back(step_.loaded.batch.data[array]);
      arguments.push_back(inputs_[array]);
    }
    StepGraph traced(workspace, batch);
    Builder& own = traced.builder();
    const Forms forms = {onnx::Form::kInference, onnx::Form::kInference};  // of the weights, and not their averages
    const Forward forward = network.build(traced, step_.feed, forms, scalar(own, DType::kI64, 0));
    const Graph graph = own.finish(forward.losses.empty() ? replay(own, forward.graph, forward.arguments)
                                                          : Values{differentiate(own, forward, {}).loss});
    for (size_t i = arguments.size(); i < graph.inputs.size(); ++i) {
      const std::string& key = graph.input_names[i];
      const Value value = state_.contains(key) ? state_.at(key) : constant(builder_, workspace.state().at(key));
      arguments.push_back(convert(value, graph.type(graph.inputs[i]).dtype));
    }
    Values values = replay(builder_, graph, arguments);
    require_specialized(step_.network, forward.specialized, step_.loaded, inputs_, values);
    form_.specialized = chain(form_.specialized, forward.specialized);
    return values;
  }

  const PlannedStep& step_;
  RunOptions options_;  // in fp32, and silent: the user has heard all that there is to say of this model
  Builder builder_;
  Values inputs_;
  std::map<std::string, Value> state_;
  InferenceForm form_;
};

}  // namespace

InferenceForm trace_inference_form(const PlannedStep& step, const Graph& training) {
  return InferenceTracer(step, training).run();
}

}  // namespace gradloom
