// A model, with the tensors that are wanted of it and its losses, as a function that a step can call.
#pragma once

#include "gradloom/dataset.h"
#include "network/adaptation.h"
#include "network/feed.h"
#include "network/layer_modes.h"
#include "network/positions.h"
#include "onnx/evidence/sample_axes.h"
#include "onnx/import/import.h"
#include "ranks/arrangement.h"
#include "training/loss.h"

namespace gradloom {

// How the network is run.
struct Forms {
  onnx::Form batch_norm;
  onnx::Form dropout;
  bool is_averaged = false;  // reads the average of a weight, where one is kept

  static Forms as_specified() { return {onnx::Form::kAsSpecified, onnx::Form::kAsSpecified}; }
  static Forms inference() { return {onnx::Form::kInference, onnx::Form::kInference, true}; }
};

// What the caller will do with a network, which decides what the network must find out.
struct Circumstances {
  bool takes_arrays_whole = false;  // so that it need not know where their samples are
  bool lists_questions = false;     // instead of failing with OpenQuestions
  onnx::Precedent precedent;
  // What training would train, where `grad` differentiates by other parameters. The layers' modes follow this.
  std::optional<Tuning> training;
  Dataset validation;  // whose questions are asked with the others
  // False where the tuning has a mode that the user did not choose, which then gets no note if it has no effect.
  bool is_batch_norm_given = true;
  bool is_dropout_given = true;
  std::string pooling;  // of a run on text whose data is not at hand
};

// The network for one shape of batch, ready to be replayed or differentiated in a step's graph.
struct Forward {
  // Of one loss, as positions among the graph's outputs.
  struct Terms {
    double weight;
    int total;
    int count;
    int correct = -1;  // `predictions` follows it
    int among_top = -1;
    int surprise = -1;
    int intersections = -1;  // `unions` follows it
  };

  Graph graph;
  Values arguments;         // values of the step's graph, for the graph's inputs
  onnx::Names names;        // of those: each is a weight, an array of the batch, or "" for the rest
  std::vector<int> stages;  // in a pipeline, the one that reads each. A weight that two read is there twice
  std::vector<Terms> losses;
  onnx::Names specialized;                           // the arguments whose contents a shape depends on
  std::vector<std::pair<StateKey, int>> statistics;  // each with the output that is its next value
  // Sums over the whole batch that this part of it reads: a key in the state, and the output that is this part's term.
  std::vector<std::pair<StateKey, int>> totals;
  onnx::Names caveats;  // why this part of a batch may not give its share of the whole batch's result
};

// What each input of the graph is. The first so many are the batch's arrays.
InputKinds kinds_of(const Forward& forward, size_t arrays);

// Places the layers in the stages of a pipeline. A weight that several stages read becomes an input for each.
void place_in_stages(Forward& forward, const Arrangement& arrangement);

class Network {
 public:
  // Without losses, it gives the model's outputs. It puts the weights in the workspace's state. An input that `data`
  // lacks takes its default, if it has one. Fails with OpenQuestions.
  Network(const onnx::Model& model, Objective objective, const std::optional<Tuning>& tuning, const Dataset& data,
          const RunOptions& options, Workspace& workspace, const Circumstances& circumstances = {});

  // The model as it is imported, with the defaults and whatever the losses need added.
  const onnx::Model& model() const { return model_; }
  // The same before those additions, with LoRA's factors as tensors that no node reads.
  const onnx::Model& restored() const { return restored_; }
  const Adaptation& adaptation() const { return adaptation_; }
  // The model to write: without those additions, and with the weights that the state holds, or their averages. Unless
  // it is a copy, LoRA's factors are merged in place, so nothing may be run after this.
  onnx::Model trained_model(bool is_copy = false) const;
  // The same weights, with other losses, or for data that leaves other inputs to their defaults.
  Network rebound(const Objective& objective, const Dataset& data) const;
  // The same network without its losses, giving these tensors of the model instead.
  Network giving(onnx::Names tensors) const;
  const std::vector<Loss>& losses() const { return losses_; }
  // Whether one of the losses is computed by the model, or by a loss model.
  bool has_own_loss() const { return loss_model_ || !std::ranges::all_of(losses_, needs_target); }
  const std::vector<Weight>& weights() const { return weights_; }
  const LayerModes& modes() const { return modes_; }
  Forms training_forms() const { return training_forms_; }
  const std::vector<Question>& questions() const { return inquiry_->questions(); }
  bool follows_precedent() const { return precedent_.has_value(); }
  // Starts an average of each trainable weight in the state, unless it has one.
  void keep_averages() const;
  // The arrays that a batch holds, in order.
  const std::vector<onnx::Port>& ports() const { return ports_; }
  // The axis of one of the user's arrays that counts its samples, or kNoSamples. A batch has that axis first.
  int64_t array_axis(const std::string& name) const;
  bool has_samples(const std::string& name) const { return array_axis(name) != onnx::kNoSamples; }
  // Whether the model itself has the samples of some input or output on another axis than the first.
  bool moves_samples() const { return moves_samples_; }
  // For each port, whether its array has.
  Flags ports_with_samples() const;
  // As array_axis, for a tensor that a network without losses gives.
  int64_t output_axis(size_t output) const;
  // The data's arrays with their samples first.
  data::NamedSamples arranged(const Dataset& data) const;
  // Whether it is a language model on text whose sequences may lie end to end in one row. The first call tries that.
  bool can_pack() const;
  // Whether padding these texts beyond their batch's longest would change the results.
  bool needs_exact_length(const Texts& texts) const;
  // Whether cutting a batch into parts is known to leave its loss as it is.
  bool may_cut_batches() const { return !has_own_loss() && modes_.batch_norms.training == 0; }

  // The batch size that was asked for, or else the one that suits the model.
  int64_t batch_size() const;
  Feed feed(const Dataset& data, bool is_whole) const;

  // `step` and `first_sample` are i64 scalars that say which random numbers to draw.
  Forward build(StepGraph& graph, Forms forms, Value step, Value first_sample = {}) const;

  // Fails on a target that its loss cannot take. It needs the number of classes, so it comes after a step is built.
  void check_targets(const Feed& feed) const;
  // What those checks know.
  struct Range {
    int64_t most = -1;  // negative unless it is a target that lies from 0 to this
    int64_t ignored = 0;
    bool is_label = false;
  };
  Range range_of(const std::string& array) const;
  bool renumbers(const std::string& array) const { return labels_.contains(array) && !labels_.at(array).known.empty(); }
  bool handles_missing(const std::string& array) const;
  // Tells the user of labels that are all ignored.
  void inspect_labels(const Feed& feed) const;
  // Warns of a negative nll, which shows that the loss reads the wrong tensor.
  void inspect_loss(double loss) const;
  // The same, but it first fails on a loss that is not finite.
  void check_loss_value(double loss) const;
  // Gives the user a note. The same note is given only once.
  void notify(const std::string& message) const { inquiry_->notify(message); }

 private:
  class Tracer;
  struct OwnLabels {
    Ints known;
    int64_t ignored;

    bool operator==(const OwnLabels&) const = default;
  };

  struct MovedOutput {
    std::string name;
    onnx::OutputAxis place;
  };

  void prepare_for_training(const Tuning& tuning, Objective& objective, const Dataset& data);
  int64_t pool(Objective& objective, const Dataset& data);
  void check_suits_texts(const data::NamedSamples& arrays) const;
  void keep_reference() const;
  void choose_what_trains(const Tuning& tuning, const Circumstances& circumstances);
  void bind(const Objective& objective, const Dataset& data, const Circumstances& circumstances);
  void bind_axes(const Dataset& data, const Circumstances& circumstances);
  void bind_class_axis(const onnx::Trial& trial, size_t output, const data::Samples& target, Loss& loss);
  void check_class_names(const Dataset& data, const Type& scores, const Loss& loss) const;
  bool put_samples_first(const onnx::SampleAxes& axes, const onnx::ArrayViews& arrays);
  int64_t settle_target_axis(const std::string& name, const onnx::ArrayView& target, const onnx::OutputAxis& output,
                             int64_t samples) const;
  void collect_questions(const Dataset& data) const;
  void stop_at_questions() const;
  void attach_loss(Loss loss, const onnx::ArrayViews& arrays);
  std::optional<int64_t> exported_batch_size() const;

  onnx::Model restored_;
  onnx::Model model_;
  Adaptation adaptation_;
  std::vector<Loss> losses_;
  std::vector<Positions> positions_;  // of each loss
  std::map<std::string, int64_t> array_axes_;
  std::map<std::string, MovedOutput> moved_outputs_;  // by the tensor that has the samples first
  std::map<std::string, OwnLabels> labels_;  // by target: what each class is called there; empty for 0, 1, 2...
  std::optional<onnx::Model> loss_model_;
  int64_t top_k_;
  onnx::Names stop_gradient_;
  onnx::Names detached_;  // the tensors that the model's source code detaches
  LayerModes modes_;
  Forms training_forms_ = Forms::inference();
  onnx::Precedent precedent_;
  const RunOptions& options_;
  Workspace& workspace_;
  onnx::Names tensors_;  // that are wanted of the model
  std::vector<onnx::Port> ports_;
  bool moves_samples_ = false;
  bool is_training_;
  bool lists_questions_;
  size_t input_count_ = 0;  // the leading ports are the model's own
  std::vector<Weight> weights_;
  std::shared_ptr<const Texts> texts_;  // if it is bound to text
  std::string pooling_;
  mutable std::optional<bool> can_pack_;
  mutable std::map<int64_t, bool> depends_on_length_;  // by the longest
  mutable std::map<size_t, int64_t> classes_;  // of each loss that takes labels, in the last step that was built
  std::shared_ptr<onnx::Inquiry> inquiry_;
};

onnx::ArrayViews views_of(const Dataset& data);
// The inverse of putting an array's samples first.
Tensor with_samples_on(const Tensor& tensor, int64_t axis);

// The bytes of the state on the rank at that position, or on the workspace's own.
StateBytes count_state(const Network& network, Workspace& workspace, std::optional<Position> position = {});
// The same, with the workspace's arena.
TrainingPlan::Memory count_memory(const Network& network, Workspace& workspace, const Position& position,
                                  std::optional<int64_t> budget);

// Whether outputs and gradients are computed from the arrays as they are, whatever their shapes.
bool takes_whole(const Dataset& data, const RunOptions& options);

// The model with the parameters that a Network would train, whose names patterns are matched against.
onnx::Model restore_quietly(const onnx::Model& model, const Tuning& tuning);

// Fails with a UsageError unless it has a loss, and all are known.
void check_objective(const Objective& objective);

}  // namespace gradloom
