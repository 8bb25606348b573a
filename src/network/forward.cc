// Tracing a network for one shape of batch.
#include "network/batch_totals.h"
#include "network/network.h"
#include "network/packed_import.h"
#include "network/ranking_loss.h"
#include "network/rebatching.h"
#include "ops/ops.h"
#include "passes/rebatch.h"
#include "training/ranking.h"

namespace gradloom {

using onnx::Port;

// Builds one Forward.
class Network::Tracer {
 public:
  Tracer(const Network& network, StepGraph& step) : network_(network), step_(step) {}

  Forward run(Forms forms, Value step, Value first_sample) {
    request_ = {.outputs = network_.tensors_,
                .batch_norm = forms.batch_norm,
                .dropout = forms.dropout,
                .trained_means = network_.modes_.trained_means,
                .stop_gradient = chain(network_.stop_gradient_, network_.detached_)};
    request_.specialize = [this](Value input) { return specialize(input); };
    add_batch();
    add_weights(forms.is_averaged);
    const Value seed = constant(builder_, from_ints({DType::kU64, {}}, {static_cast<int64_t>(network_.options_.seed)}));
    request_.key = derive_key(seed, add_input("", step));

    if (first_sample) first_sample_ = add_input("", first_sample);
    const onnx::Imported imported = with_context(network_.model_.label(), [&] { return import(first_sample_); });
    for (size_t i = 0; i < imported.outputs.size(); ++i) tensors_[request_.outputs[i]] = imported.outputs[i];
    import_references();
    add_losses(forms.is_averaged);
    if (forward_.losses.empty()) outputs_ = imported.outputs;
    for (const Weight& weight : network_.weights_) {
      if (!imported.statistics.contains(weight.name)) continue;
      forward_.statistics.emplace_back(weight.key(), add_output(imported.statistics.at(weight.name)));
    }
    for (const auto& [key, term] : terms_of_totals_) forward_.totals.emplace_back(key, add_output(term));
    const BatchPart part = this_part();
    forward_.graph = builder_.finish(outputs_);
    if (network_.has_own_loss()) read_totals(part, step_, forward_);
    forward_.graph = with_context(network_.model_.label(), [&] {
      Compiler& compiler = step_.compiler();
      return compiler.trim(compiler.customize(compiler.prepare_forward(std::move(forward_.graph))));
    });
    if (const Arrangement* arrangement = step_.workspace().arrangement()) place_in_stages(forward_, *arrangement);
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

  bool is_part() const { return step_.whole_samples() > samples_; }
  void caution(const std::string& message) {
    is_part() ? forward_.caveats.push_back(message) : network_.notify(message);
  }

  int64_t whole_samples() const { return std::max(step_.whole_samples(), samples_); }

  BatchPart this_part() const {
    BatchPart part = {static_cast<double>(samples_) / static_cast<double>(std::max<int64_t>(whole_samples(), 1))};
    std::set<std::string_view> learned;
    for (const Weight& weight : network_.weights_) {
      if (weight.is_trainable || !network_.is_training_) learned.insert(weight.name);
    }
    for (size_t i = 0; i < forward_.names.size(); ++i) {
      const Value input = forward_.arguments[i];
      const bool is_cut = i < network_.ports_.size() && network_.has_samples(network_.ports_[i].name) &&
                          input.rank() > 0 && input.dim(0) == samples_;
      part.by_sample.push_back(is_cut || (first_sample_ && builder_.graph().inputs[i] == first_sample_.id()));
      part.learned.push_back(learned.contains(forward_.names[i]));
    }
    return part;
  }

  // The model's tensors that are losses.
  onnx::Names own_losses() const {
    onnx::Names names;
    for (const Loss& loss : network_.losses_) {
      if (!needs_target(loss)) names.push_back(loss.output);
    }
    return names;
  }

  void add_batch() {
    for (size_t i = network_.ports_.size(); i-- > 0;) {
      if (step_.batch()[i].rank() > 0 && network_.has_samples(network_.ports_[i].name))
        samples_ = step_.batch()[i].dim(0);
    }
    for (size_t i = 0; i < network_.ports_.size(); ++i) {
      const Port& port = network_.ports_[i];
      // A device gets an array in the type that it is stored in, where that is narrower.
      const Value given = add_input(port.name, step_.batch()[i]);
      const Value array = arrays_[port.name] = convert(given, port.dtype.value_or(given.dtype()));
      if (i < network_.input_count_) request_.values[port.name] = array;
    }
    for (const Value array : sublist(step_.batch(), std::ssize(network_.ports_)))
      of_text_.push_back(add_input("", array));
  }

  // Where an input's first axis is fixed at another length than the array's, that is taken for the batch size.
  Rebatching exported_batch() const {
    std::vector<Port> inputs = sublist(network_.ports_, 0, static_cast<int64_t>(network_.input_count_));
    std::erase_if(inputs, [&](const Port& port) { return !network_.has_samples(port.name); });
    const auto declared = [](const Port& port) {
      return port.shape && !port.shape->empty() ? (*port.shape)[0] : Port::kDynamic;
    };
    const auto given = [&](const Port& port) {
      return arrays_.at(port.name).rank() > 0 ? arrays_.at(port.name).dim(0) : -1;
    };
    const auto differs = [&](const Port& port) {
      return declared(port) != Port::kDynamic && declared(port) != given(port);
    };
    const auto first = std::ranges::find_if(inputs, differs);
    Rebatching batch = {.imported = samples_, .samples = samples_};
    if (first != inputs.end()) batch = {.imported = declared(*first), .samples = given(*first)};
    for (const Port& port : inputs) {
      const bool has_samples =
          given(port) == batch.samples && (declared(port) == batch.imported || declared(port) == Port::kDynamic);
      check(!differs(port) || (has_samples && batch.samples > 0 && batch.imported > 0),
            "its input '{}' has {} on axis 0, but the array has {}", port.name, declared(port), given(port));
      if (has_samples) batch.inputs.push_back(port.name);
    }
    return batch;
  }

  // `first_sample` is empty unless the batch is a part of a larger one.
  onnx::Imported import(Value first_sample) {
    const onnx::Model& model = network_.model_;
    if (const int64_t longest = step_.longest_packed(); longest > 0) {
      return {import_packed(model, request_, *network_.texts_, {longest, of_text_[0], of_text_[1]}, step_.compiler())};
    }
    Rebatching batch = exported_batch();
    batch.first_sample = first_sample ? first_sample : scalar(builder_, DType::kI64, 0);
    const onnx::Names losses = own_losses();
    if (network_.has_own_loss()) batch.losses = losses;
    batch.whole = whole_samples();
    if (batch.imported != batch.samples) {
      const std::string context = strf(
          "it was exported for batches of {0}, and cannot run on {1}. Export it with a dynamic batch "
          "axis, or use --batch-size {0}. `train` can also cut larger batches into parts of {0} with --micro-batches, "
          "and leave out a short one with --drop-last",
          batch.imported, batch.samples);
      std::string how = batch.imported == 1 ? "each sample is run alone, which is wrong if it is meant to mix them"
                                            : "is re-batched to suit";
      batch.on_repeating = [&](const std::string& reason) {
        how = strf("is run on that many samples at a time{}: {}", losses.empty() ? "" : ", whose losses are averaged",
                   reason);
      };
      onnx::Imported imported =
          with_context(context, [&] { return import_rebatched(builder_, model, request_, batch, step_.compiler()); });
      network_.notify(strf("the model was exported for batches of {}, and {}", batch.imported, how));
      return imported;
    }
    // A part is cut from the whole batch's graph. That proves it the same, and gives it its share of the random
    // numbers.
    batch.imported = network_.exported_batch_size().value_or(step_.whole_samples());
    std::string obstacle;
    if (first_sample && (batch.imported > 1 || (is_part() && !losses.empty()))) {
      try {
        return import_rebatched(builder_, model, request_, batch, step_.compiler());
      } catch (const Error& error) {
        obstacle = error.what();
        caution(strf("each micro-batch is run as a batch of its own, which may differ from running the whole: {}",
                     error.what()));
      }
    }
    onnx::ImportRequest request = request_;
    request.key = derive_key(request.key, batch.first_sample);
    onnx::Imported imported = onnx::import_model(builder_, model, request);
    // A file that fixes its batch at the size of this part defines no loss of a larger one.
    if (!obstacle.empty() && !losses.empty() && batch.imported != samples_) {
      throw IndivisibleLoss(strf("the loss '{}'", join(losses, "', '")), obstacle);
    }
    return imported;
  }

  void add_weights(bool is_averaged) {
    const State& state = network_.workspace_.declared();
    for (const Weight& weight : network_.weights_) {
      if (!weight.is_state()) continue;
      const StateKey key = is_averaged ? weight.result_key(state) : weight.key();
      const Value stored = add_input(weight.name, step_.read(key, network_.workspace_.whole_type(key)));
      request_.values[weight.name] = convert(stored, network_.model_.graph.initializers.at(weight.name).value.dtype());
    }
  }

  Tensor specialize(Value input) {
    const ValueIds& inputs = builder_.graph().inputs;
    const auto index = static_cast<size_t>(std::ranges::find(inputs, input.id()) - inputs.begin());
    forward_.specialized.push_back(forward_.names[index]);
    if (index < network_.ports_.size()) return step_.specialize(index);
    const std::string& name = forward_.names[index];
    check(!name.empty(), "a shape depends on random numbers");
    const Weight& weight = *std::ranges::find(network_.weights_, name, &Weight::name);
    const bool changes = weight.is_trainable || (weight.kind == Weight::Kind::kStatistic && network_.is_training_);
    check(!changes,
          "a shape depends on '{}', which training changes; read an earlier tensor with --output, or --freeze it",
          name);
    return network_.workspace_.read(weight.key());
  }

  void add_terms(double weight, const LossTerms& terms) {
    Forward::Terms& added =
        forward_.losses.emplace_back(Forward::Terms{weight, add_output(terms.total), add_output(terms.count)});
    if (!terms.correct) return;
    added.correct = add_output(terms.correct);
    add_output(terms.predictions);
    if (terms.among_top) added.among_top = add_output(terms.among_top);
    if (terms.surprise) added.surprise = add_output(terms.surprise);
    if (!terms.intersections) return;
    added.intersections = add_output(terms.intersections);
    add_output(terms.unions);
  }

  Value import_loss_model(const onnx::Model& model) {
    onnx::ImportRequest request = request_;
    request.values = tensors_;
    request.values.insert(arrays_.begin(), arrays_.end());
    std::erase_if(request.values, [&](const auto& entry) {
      return std::ranges::count(model.graph.inputs, entry.first, &Port::name) == 0;
    });
    request.outputs = {model.graph.outputs[0].name};
    request.stop_gradient.clear();
    request.trained_means.clear();
    request.key = derive_key(request.key, "loss model");
    if (!is_part()) {
      request.key = derive_key(request.key, scalar(builder_, DType::kI64, 0));  // as re-batching has it
      return onnx::import_model(builder_, model, request).outputs[0];
    }

    Rebatching batch = {.imported = whole_samples(), .samples = samples_, .first_sample = first_sample_};
    batch.losses = request.outputs;
    batch.whole = batch.imported;
    const Flags by_sample = dependents_of(builder_.graph(), this_part().by_sample);
    try {
      for (const auto& [name, value] : request.values) {
        if (!by_sample[value.id()]) continue;
        check(value.rank() > 0 && value.dim(0) % samples_ == 0, "its input '{}' has no batch axis in front", name);
        batch.inputs.push_back(name);
      }
      return import_rebatched(builder_, model, request, batch, step_.compiler()).outputs[0];
    } catch (const Error& error) {
      throw IndivisibleLoss("the loss of " + model.label(), error.what());
    }
  }

  // The same tensors, from the weights as the run began. Those that do not train are shared.
  void import_references() {
    if (of_text_.empty() || std::ranges::count(network_.losses_, "dpo", &Loss::kind) == 0) return;
    const onnx::ImportRequest own = request_;
    for (const Weight& weight : network_.weights_) {
      if (!can_change(weight)) continue;
      const StateKey key = weight.reference_key();
      const Value stored = add_input("", step_.read(key, network_.workspace_.whole_type(key)));
      request_.values[weight.name] = convert(stored, own.values.at(weight.name).dtype());
    }
    request_.dropout = request_.batch_norm = onnx::Form::kInference;
    const Values outputs = import(first_sample_).outputs;
    for (size_t i = 0; i < outputs.size(); ++i) references_[own.outputs[i]] = outputs[i];
    request_ = own;
  }

  Value total_of(Value term) {
    const StateKey key = {StateKey::Kind::kTotal, "", strf("ranked/{}/{}", terms_of_totals_.size(), term.type())};
    terms_of_totals_.emplace_back(key, term);
    return add_input("", step_.read(key, term.type()));
  }

  LossTerms add_ranking(const Loss& loss) {
    RankedPart part = {.output = tensors_.at(loss.output),
                       .reference = loss.kind == "dpo" ? references_.at(loss.output) : Value(),
                       .target = arrays_.at(loss.target),
                       .slots = of_text_[of_text_.size() - 2],
                       .members = of_text_.back(),
                       .sequences = step_.whole_samples(),
                       .group = network_.texts_->sequences.summary().group};
    if (is_part() || step_.longest_packed() > 0) part.total_of = std::bind_front(&Tracer::total_of, this);
    return add_ranking_loss(loss, part);
  }

  void add_losses(bool is_evaluation) {
    const Builder::Scope scope(builder_, {.role = Role::kLoss, .source = "loss"});
    LossContext context = {samples_, network_.top_k_, request_.dropout == onnx::Form::kInference && !is_part()};
    for (size_t i = 0; i < network_.losses_.size(); ++i) {
      const Loss& loss = network_.losses_[i];
      const Positions& positions = network_.positions_[i];
      const LossTerms terms = with_context(strf("the loss on '{}'", loss.output), [&] {
        if (ranks_sequences(loss) && !of_text_.empty()) return add_ranking(loss);
        Value target = needs_target(loss) ? arrays_.at(loss.target) : Value();
        if (is_evaluation && step_.longest_packed() > 0)
          return measure_in_chunks(loss, tensors_.at(loss.output), target, context);
        const Value mask = positions.padding.mask.empty() ? Value() : arrays_.at(positions.padding.mask);
        std::tie(target, context.counted) = positions.apply(loss, target, mask);
        return add_loss(loss, tensors_.at(loss.output), target, context);
      });
      network_.classes_[forward_.losses.size()] = terms.classes;
      add_terms(loss.weight, terms);
    }
    if (const std::optional<onnx::Model>& model = network_.loss_model_) {
      with_context(model->label(),
                   [&] { add_terms(1, add_loss({.kind = "model"}, import_loss_model(*model), {}, context)); });
    }
  }

  const Network& network_;
  StepGraph& step_;
  Builder builder_;
  onnx::ImportRequest request_;
  int64_t samples_ = 1;
  Value first_sample_;  // empty unless the batch is a part of a larger one
  std::map<std::string, Value> arrays_;
  Values of_text_;  // the arrays that a TextPart has after the ports
  std::vector<std::pair<StateKey, Value>> terms_of_totals_;
  std::map<std::string, Value> tensors_;
  std::map<std::string, Value> references_;
  Values outputs_;
  Forward forward_;
};

Forward Network::build(StepGraph& graph, Forms forms, Value step, Value first_sample) const {
  return Tracer(*this, graph).run(forms, step, first_sample);
}

InputKinds kinds_of(const Forward& forward, size_t arrays) {
  InputKinds kinds(arrays, InputKind::kBatch);
  for (const std::string& name : sublist(forward.names, static_cast<int64_t>(arrays))) {
    kinds.push_back(name.empty() ? InputKind::kOther : InputKind::kWeight);
  }
  return kinds;
}

void place_in_stages(Forward& forward, const Arrangement& arrangement) {
  if (arrangement.mesh[kStageAxis] == 1) return;
  Staged staged = place_in_stages(forward.graph, kinds_of(forward, arrangement.has_samples.size()), arrangement.stages);
  const Values arguments = std::exchange(forward.arguments, {});
  const onnx::Names names = std::exchange(forward.names, {});
  for (const auto& [input, stage] : staged.inputs) {
    forward.arguments.push_back(arguments[input]);
    forward.names.push_back(names[input]);
    forward.stages.push_back(stage);
  }
  forward.graph = std::move(staged.graph);
}

}  // namespace gradloom
