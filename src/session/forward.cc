// Tracing a network for one shape of batch.
#include "ops/ops.h"
#include "session/network.h"

namespace gradloom {

using onnx::Port;

// Builds one Forward.
class Network::Tracer {
 public:
  Tracer(const Network& network, StepGraph& step, const Feed& feed) : network_(network), step_(step), feed_(feed) {}

  Forward run(Forms forms, Value step, Value first_sample) {
    request_ = {.outputs = network_.tensors_,
                .batch_norm = forms.batch_norm,
                .dropout = forms.dropout,
                .stop_gradient = network_.stop_gradient_};
    request_.specialize = [this](Value input) { return specialize(input); };
    add_batch();
    add_weights();
    const Value seed = constant(builder_, from_ints({DType::kU64, {}}, {static_cast<int64_t>(network_.options_.seed)}));
    request_.key = derive_key(seed, add_input("", step));
    if (first_sample) request_.key = derive_key(request_.key, add_input("", first_sample));

    const onnx::Imported imported =
        with_context(network_.model_.path, [&] { return onnx::import_model(builder_, network_.model_, request_); });
    for (size_t i = 0; i < imported.outputs.size(); ++i) tensors_[request_.outputs[i]] = imported.outputs[i];
    add_losses();
    if (forward_.losses.empty()) outputs_ = imported.outputs;
    forward_.tensor_count = forward_.losses.empty() ? std::ssize(outputs_) : 0;
    for (const Weight& weight : network_.weights_) {
      if (imported.statistics.contains(weight.name))
        forward_.statistics.emplace_back(weight.key(), add_output(imported.statistics.at(weight.name)));
    }
    forward_.graph =
        with_context(network_.model_.path, [&] { return step_.compiler().prepare_forward(builder_.finish(outputs_)); });
    return std::move(forward_);
  }

 private:
  Value add_input(const std::string& name, Value argument) {
    forward_.names.push_back(name);
    forward_.arguments.push_back(argument);
    return builder_.input(argument.type(), name);
  }

  int add_output(Value value) {
    outputs_.push_back(value);
    return static_cast<int>(outputs_.size()) - 1;
  }

  void add_batch() {
    for (size_t i = network_.ports_.size(); i-- > 0;) {
      if (step_.batch()[i].rank() > 0) samples_ = step_.batch()[i].dim(0);
    }
    for (size_t i = 0; i < network_.ports_.size(); ++i) {
      const Port& port = network_.ports_[i];
      const Value array = arrays_[port.name] = add_input(port.name, step_.batch()[i]);
      if (i >= network_.input_count_) continue;
      request_.values[port.name] = array;
      if (!port.shape || port.shape->empty() || (*port.shape)[0] == Port::kDynamic) continue;
      check(array.dim(0) == (*port.shape)[0],
            "{}: its input '{}' was exported for batches of {}, but a batch has {} samples", network_.model_.path,
            port.name, (*port.shape)[0], array.dim(0));
    }
  }

  void add_weights() {
    for (const Weight& weight : network_.weights_) {
      if (!weight.is_state()) continue;
      const Value stored =
          add_input(weight.name, step_.read(weight.key(), type_of(network_.workspace_.state().at(weight.key()))));
      request_.values[weight.name] = convert(stored, network_.model_.graph.initializers.at(weight.name).value.dtype());
    }
  }

  Tensor specialize(Value input) {
    const ValueIds& inputs = builder_.graph().inputs;
    const auto index = static_cast<size_t>(std::ranges::find(inputs, input.id()) - inputs.begin());
    if (index < network_.ports_.size()) return step_.specialize(index);
    const std::string& name = forward_.names[index];
    check(!name.empty(), "a shape depends on random numbers");
    const Weight& weight = *std::ranges::find(network_.weights_, name, &Weight::name);
    const bool changes = weight.is_trainable || (weight.kind == Weight::Kind::kStatistic && network_.is_training_);
    check(!changes,
          "a shape depends on '{}', which training changes; read an earlier tensor with --output, or --freeze it",
          name);
    return network_.workspace_.state().at(weight.key());
  }

  void add_terms(double weight, const LossTerms& terms) {
    Forward::Terms& added =
        forward_.losses.emplace_back(Forward::Terms{weight, add_output(terms.total), add_output(terms.count)});
    if (!terms.correct) return;
    added.correct = add_output(terms.correct);
    add_output(terms.predictions);
  }

  void add_losses() {
    const Builder::Scope scope(builder_, {.role = Role::kLoss, .source = "loss"});
    for (const Loss& loss : network_.losses_) {
      const Value target = needs_target(loss) ? arrays_.at(loss.target) : Value();
      const LossTerms terms = with_context(strf("the loss on '{}'", loss.output),
                                           [&] { return add_loss(loss, tensors_.at(loss.output), target, samples_); });
      add_terms(loss.weight, terms);
      const auto port = std::ranges::find(network_.ports_, loss.target, &Port::name) - network_.ports_.begin();
      if (terms.classes > 0) check_labels(loss.target, feed_.array(port), terms.classes, loss.ignore_index);
    }
    if (const std::optional<onnx::Model>& model = network_.loss_model_) {
      onnx::ImportRequest request = request_;
      request.values = tensors_;
      request.values.insert(arrays_.begin(), arrays_.end());
      std::erase_if(request.values, [&](const auto& entry) {
        return std::ranges::count(model->graph.inputs, entry.first, &Port::name) == 0;
      });
      request.outputs = {model->graph.outputs[0].name};
      request.stop_gradient.clear();
      with_context(model->path, [&] {
        add_terms(1,
                  add_loss({.kind = "model"}, onnx::import_model(builder_, *model, request).outputs[0], {}, samples_));
      });
    }
  }

  const Network& network_;
  StepGraph& step_;
  const Feed& feed_;
  Builder builder_;
  onnx::ImportRequest request_;
  int64_t samples_ = 1;
  std::map<std::string, Value> arrays_;
  std::map<std::string, Value> tensors_;
  Values outputs_;
  Forward forward_;
};

Forward Network::build(StepGraph& graph, const Feed& feed, Forms forms, Value step, Value first_sample) const {
  return Tracer(*this, graph, feed).run(forms, step, first_sample);
}

}  // namespace gradloom
