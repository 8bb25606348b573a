#include "inspect/step_model.h"

#include <nlohmann/json.hpp>

#include "backends/cpu/lower/backend.h"
#include "inspect/emitting.h"
#include "inspect/overlay.h"
#include "ir/rewrite.h"
#include "onnx/emit/emit.h"
#include "onnx/format/editor.h"
#include "onnx/format/file.h"
#include "ops/constant.h"
#include "step/backward.h"

namespace gradloom {
namespace {

using onnx::kRoleKey;
using onnx::role_name;

// Among the results of Stepper::build_whole.
constexpr size_t kLearningRate = 1;
constexpr size_t kSkipped = 3;

// A step that has been compiled, and what it was made from.
struct PlannedStep {
  const Network& network;
  const Feed& feed;
  const LoadedBatch& loaded;  // the first batch
  Workspace& workspace;
};

struct InferenceForm {
  Graph graph;                 // gives the loss, then the outputs
  onnx::Names outputs;         // the model's, less any that the batch cannot give
  onnx::Names specialized;     // as in Forward
  std::vector<StateKey> keys;  // of the graph's inputs after the batch's
};

// Traces the model in inference form and in fp32. The graph takes the batch first, and then the state under `keys`.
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

class StepEmitter {
 public:
  explicit StepEmitter(const PlannedStep& step) : step_(step) {
    for (const Weight& weight : step.network.weights()) weights_[weight.key()] = &weight;
  }

  onnx::Model run(Stepper& stepper) {
    const Graph training = trace_training(stepper);
    const InferenceForm inference = InferenceTracer(step_, keys_).run();
    const Graph both = overlay(training, inference.graph);

    // The model's own names come first, so it is gradloom's that give way.
    for (const onnx::Port& port : step_.network.ports()) names_.take(port.name);
    for (const auto& [key, weight] : weights_) {
      if (weight->is_state()) names_.take(weight->name);
    }
    onnx::Names own_outputs;
    for (const std::string& name : inference.outputs) own_outputs.push_back(names_.take(name));
    add_output(names_.take("loss"), Role::kLoss);
    const Graph named = with_named_inputs(both, inference);
    for (const std::string& name : reports_) add_output(names_.take(name), Role::kSchedule);
    for (const std::string& name : own_outputs) add_output(name, Role::kForward);
    return to_model(named);
  }

 private:
  // Gives the loss, the next value of each input that changes, in their order, and then the reports.
  Graph trace_training(Stepper& stepper) {
    StepGraph traced(step_.workspace, step_.loaded.batch);
    const Values results = stepper.build_whole(traced);
    for (const auto& [key, next] : traced.writes()) traced.read(key, next.type());
    keys_ = traced.keys();
    Values outputs = {results[0]};
    for (const StateKey& key : keys_) {
      if (!traced.writes().contains(key)) continue;
      changing_.insert(key);
      outputs.push_back(traced.writes().at(key));
    }
    for (const auto& [result, name] : {std::pair(kLearningRate, "learning_rate"), std::pair(kSkipped, "skipped")}) {
      if (result >= results.size()) continue;
      reports_.emplace_back(name);
      outputs.push_back(results[result]);
    }
    return step_.workspace.compiler().portable(traced.builder().finish(outputs));
  }

  onnx::Port& add_output(const std::string& name, Role role) {
    return outputs_.emplace_back(onnx::Port{.name = name, .metadata = {{kRoleKey, role_name(role)}}});
  }

  Value add_initializer(Builder& builder, const std::string& name, const Tensor& value) {
    initializers_[name] = value;
    return builder.input(type_of(value), name);
  }

  // State that planning made has no memory.
  Tensor starting_value(const StateKey& key) const {
    const Tensor& held =
        step_.workspace.state().at(key.kind == StateKey::Kind::kAverage ? Weight{{key.parameter}}.key() : key);
    return held.data() != nullptr ? held : zeros(type_of(held));
  }

  Value add_state(Builder& builder, const StateKey& key, const onnx::Names& specialized) {
    const Tensor value = starting_value(key);
    const Weight* weight = weights_.contains(key) ? weights_.at(key) : nullptr;
    if (!changing_.contains(key)) {
      const bool stays = weight != nullptr && stays_a_weight(*weight, specialized);
      return stays ? add_initializer(builder, weight->name, value) : constant(builder, value);
    }
    const std::string name = weight != nullptr ? weight->name : names_.take(key.name());
    onnx::Port& next = add_output(names_.take(name + "_next"), Role::kOptimize);
    if (weight != nullptr && weight->kind == Weight::Kind::kStatistic) next.metadata[onnx::kStatisticKey] = name;
    state_.emplace_back(name, next.name);
    return add_initializer(builder, name, value);
  }

  Graph with_named_inputs(const Graph& graph, const InferenceForm& inference) {
    Builder builder;
    Values inputs;
    for (const onnx::Port& port : step_.network.ports()) {
      inputs.push_back(builder.input(graph.type(graph.inputs[inputs.size()]), port.name));
    }
    for (const StateKey& key : inference.keys) {
      inputs.push_back(add_state(builder, key, inference.specialized));
    }
    switch_ = names_.take("training");
    inputs.push_back(add_initializer(builder, switch_, from_ints({DType::kBool, {}}, {1})));
    return remove_dead_nodes(builder.finish(replay(builder, graph, inputs)));
  }

  onnx::Model to_model(const Graph& graph) const {
    onnx::GraphDef emitted = onnx::emit_graph(graph, onnx::names_of(outputs_), initializers_);
    for (size_t i = 0; i < outputs_.size(); ++i) emitted.outputs[i].metadata = outputs_[i].metadata;
    nlohmann::json pairs = nlohmann::json::object();
    for (const auto& [name, next] : state_) {
      const Tensor& value = initializers_.at(name);
      emitted.inputs.push_back({.name = name, .dtype = value.dtype(), .shape = value.shape()});
      emitted.initializers[name] = {value};  // even if no node reads it
      pairs[name] = next;
    }
    const bool has_switch = emitted.initializers.contains(switch_);
    onnx::Model model = onnx::emit_model(std::move(emitted));
    model.metadata = step_.network.model().metadata;
    model.metadata.erase(onnx::kSwitchKey);
    model.metadata[onnx::kFormatKey] = onnx::kFormatVersion;
    model.metadata[onnx::kStateKey] = pairs.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
    model.metadata[onnx::kLossKey] = outputs_[0].name;
    if (has_switch) model.metadata[onnx::kSwitchKey] = switch_;
    return model;
  }

  const PlannedStep& step_;
  std::map<StateKey, const Weight*> weights_;
  std::vector<StateKey> keys_;  // that training reads
  std::set<StateKey> changing_;
  onnx::Names reports_;
  onnx::FreshNames names_{onnx::Model()};
  std::vector<onnx::Port> outputs_;
  Arrays initializers_;
  std::vector<std::pair<std::string, std::string>> state_;  // an input, and the output that is its next value
  std::string switch_;
};

}  // namespace

void write_step(const std::string& path, const Dataset& data, const Network& network, const Feed& feed,
                TrainingSetup& training, Workspace& workspace) {
  if (training.stepper.parts() > 1 && !training.stepper.caveats().empty()) {
    network.notify("the written step takes the batch whole, so its numbers may differ from those of micro-batches");
  }
  for (const std::string& name : renumbered_arrays(network, feed, data)) {
    network.notify(strf("the written step takes the classes' positions in '{}', not their labels", name));
  }
  const LoadedBatch loaded = training.first_batch(feed);
  const PlannedStep step = {network, feed, loaded, workspace};
  const onnx::Model emitted = with_context("the written step", [&] { return StepEmitter(step).run(training.stepper); });
  onnx::write_model(emitted, path, [&](const std::string& note) { network.notify(note); });
}

}  // namespace gradloom
