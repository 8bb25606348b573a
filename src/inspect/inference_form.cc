#include "inspect/inference_form.h"

#include "backends/cpu/lower/backend.h"
#include "inspect/emitting.h"
#include "ir/rewrite.h"
#include "ops/constant.h"
#include "step/backward.h"

namespace gradloom {
namespace {

class InferenceTracer {
 public:
  InferenceTracer(const PlannedStep& step, const std::vector<StateKey>& keys)
      : step_(step), traced_(step.workspace, step.loaded.batch) {
    for (const StateKey& key : keys) traced_.read(key, step.workspace.whole_type(key));
  }

  InferenceForm run() {
    Values values = trace(step_.network);
    const onnx::Names outputs = onnx::names_of(step_.network.model().graph.outputs);
    try {
      values = chain(values, trace_outputs(outputs));
    } catch (const Error&) {
      for (const std::string& output : outputs) values = chain(values, trace_or_report(output));
    }
    form_.graph = Compiler(cpu::backend(), {}).portable(traced_.builder().finish(values));
    form_.keys = traced_.keys();
    return std::move(form_);
  }

 private:
  Values trace_or_report(const std::string& output) {
    try {
      return trace_outputs({output});
    } catch (const Error& error) {
      step_.network.notify(strf("the written step leaves out the output '{}': {}", output, error.what()));
      return {};
    }
  }

  Values trace_outputs(const onnx::Names& outputs) {
    const onnx::GraphDef& graph = step_.network.model().graph;
    const std::set<std::string> needed = onnx::needed_names(graph, outputs);
    for (const onnx::Port& input : graph.inputs) {
      check(!needed.contains(input.name) || onnx::has(onnx::names_of(step_.network.ports()), input.name),
            "it needs the input '{}', and the loss does not", input.name);
    }
    Values values = trace(step_.network.giving(outputs));
    form_.outputs = chain(form_.outputs, outputs);
    return values;
  }

  // Gives the network's loss if it has one, and otherwise its outputs.
  Values trace(const Network& network) {
    Builder& builder = traced_.builder();
    const Forms forms = {onnx::Form::kInference, onnx::Form::kInference};  // of the weights, and not their averages
    const Forward forward = network.build(traced_, forms, scalar(builder, DType::kI64, 0));
    Values values = forward.losses.empty() ? replay(builder, forward.graph, forward.arguments)
                                           : Values{differentiate(builder, forward, {}).loss};
    require_specialized(step_.network, forward.specialized, step_.loaded, traced_.batch(), values);
    form_.specialized = chain(form_.specialized, forward.specialized);
    return values;
  }

  const PlannedStep& step_;
  StepGraph traced_;
  InferenceForm form_;
};

}  // namespace

InferenceForm trace_inference_form(const PlannedStep& step, const std::vector<StateKey>& keys) {
  return InferenceTracer(step, keys).run();
}

}  // namespace gradloom
