#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "convert.h"

namespace gradloom::python {
namespace {

// Each keyword is taken out as it is read, so what is left is unknown. None is the default.
class Keywords {
 public:
  explicit Keywords(nb::handle given) : given_(copied_dict(given)), left_(copied_dict(given)) {}

  bool has(const char* name) const { return !given_.attr("get")(name).is_none(); }

  // Refuses options that would have no effect, and says why.
  void refuse(std::initializer_list<const char*> names, const char* reason) const {
    for (const char* name : names) {
      if (has(name)) throw UsageError(std::string("the option ") + name + " " + reason);
    }
  }

  nb::object take(const char* name) { return left_.attr("pop")(name, nb::none()); }

  template <class T>
  bool read(const char* name, T& field) {
    const nb::object value = take(name);
    if (value.is_none() || nb::try_cast(value, field)) return !value.is_none();
    throw nb::type_error(nb::str("the option {} cannot be {!r}").format(name, value).c_str());
  }

  // One string stands for a list of one.
  void read(const char* name, std::vector<std::string>& field) {
    if (left_.contains(name) && nb::isinstance<nb::str>(left_[name])) left_[name] = nb::make_tuple(left_[name]);
    read<std::vector<std::string>>(name, field);
  }

  // For an option that the command line also takes without a value: True stands for that, and False for none.
  template <class T>
  void read_or_flag(const char* name, std::optional<T>& field, T usual) {
    if (left_.contains(name) && nb::isinstance<nb::bool_>(left_[name])) {
      left_[name] = nb::cast<bool>(left_[name]) ? nb::cast(usual) : nb::none();
    }
    read(name, field);
  }

  void read_path(const char* name, std::string& field) {
    if (std::filesystem::path path; read(name, path)) field = path;
  }

  template <class T, class Parse>
  void read_word(const char* name, T& field, Parse parse) {
    if (std::string word; read(name, word)) field = parse(word);
  }

  void finish() const {
    if (!left_.empty()) throw nb::type_error(nb::str("there is no option {}").format(left_.keys()[0]).c_str());
  }

  // For a call that reads only some of the options.
  void finish_among_all(const char* call) const {
    const nb::object known = nb::module_::import_("gradloom._options").attr("Options").attr("__annotations__");
    for (const auto [name, value] : left_) {
      if (!nb::cast<bool>(known.attr("__contains__")(name))) {
        throw nb::type_error(nb::str("there is no option {}").format(name).c_str());
      }
      if (!value.is_none())
        throw nb::type_error(nb::str("the option {} does not apply to {}").format(name, call).c_str());
    }
  }

 private:
  nb::dict given_;
  nb::dict left_;
};

void log_note(const std::string& note) {
  const nb::gil_scoped_acquire acquire;
  nb::module_::import_("logging")
      .attr("getLogger")("gradloom")
      .attr("warning")("%s", nb::bytes(note.data(), note.size()).attr("decode")("utf-8", "replace"));
}

void read_loss_scale(Keywords& k, RunOptions& run) {
  if (const nb::object scale = k.take("loss_scale"); !scale.is_none()) {
    run.loss_scale =
        scale.equal(nb::str("auto")) ? LossScale() : LossScale{static_cast<double>(nb::float_(scale)), false};
  }
}

// Those that every call has a use for.
void read(Keywords& k, RunOptions& run) {
  k.read("seed", run.seed);
  k.read("threads", run.threads);
  k.read("device", run.device);
  k.read("tf32", run.tf32);
  k.read_word("precision", run.precision, parse_precision);
  run.notify = log_note;
  run.is_cancelled = [] {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return false;
  };
}

// The keywords that are not the loss's own are left.
Loss read_loss(Keywords& k) {
  Loss loss;
  k.read("loss", loss.kind);
  k.read("output", loss.output);
  k.read("target", loss.target);
  k.read("weight", loss.weight);
  k.read("ignore_index", loss.ignore_index);
  k.read("class_axis", loss.class_axis);
  k.read("label_smoothing", loss.label_smoothing);
  k.read("class_weights", loss.class_weights);
  if (std::string word; k.read("scores", word)) loss.reads_probabilities = parse_scores(word);
  k.read("padding_mask", loss.padding_mask);
  k.read("shift_labels", loss.shift_labels);
  if (loss.kind == "model") k.refuse({"target"}, "does not apply to a loss that the model computes");
  if (loss.kind.empty()) {
    k.refuse({"output", "target", "weight", "ignore_index", "class_axis", "label_smoothing", "class_weights", "scores",
              "padding_mask", "shift_labels"},
             "needs `loss` beside it, also in each of `losses`");
  }
  return loss;
}

void read(Keywords& k, Objective& objective) {
  if (const Loss loss = read_loss(k); !loss.kind.empty()) objective.losses.push_back(loss);
  std::vector<nb::dict> more;
  k.read("losses", more);
  for (const nb::dict& given : more) {
    Keywords own(given);
    objective.losses.push_back(read_loss(own));
    own.finish();
  }
  if (const nb::object model = k.take("loss_model"); !model.is_none()) {
    objective.loss_model = std::make_shared<Model>(own_model(model));
  }
}

void read(Keywords& k, Tuning& tuning) {
  k.read("freeze", tuning.freeze);
  k.read("trainable", tuning.trainable);
  k.read("reinit", tuning.reinit);
  k.read_or_flag<int64_t>("new_head", tuning.new_head, 0);
  k.read("lora", tuning.lora.rank);
  k.read("lora_alpha", tuning.lora.alpha);
  k.read("lora_targets", tuning.lora.targets);
  if (const nb::object adapter = k.take("adapter"); !adapter.is_none()) {
    for (const auto& [name, factor] : arrays_of(adapter)) tuning.lora.adapter[name] = factor.clone();
  }
  k.read("unfreeze", tuning.unfreeze);
  k.read("tie", tuning.tie);
  k.read("untie", tuning.untie);
  k.read("keep_merged", tuning.keep_merged);
  k.read("stop_gradient", tuning.stop_gradient);
  k.read_word("batch_norm", tuning.batch_norm, parse_layer_mode);
  k.read_word("dropout", tuning.dropout, parse_layer_mode);
}

void read(Keywords& k, Optimizer& optimizer) {
  k.read("optimizer", optimizer.kind);
  k.read("lr", optimizer.learning_rate);
  k.read("schedule", optimizer.schedule);
  k.read("warmup", optimizer.warmup);
  k.read("step_size", optimizer.step_size);
  k.read("gamma", optimizer.gamma);
  k.read("momentum", optimizer.momentum);
  k.read("nesterov", optimizer.nesterov);
  if (std::pair<double, double> betas; k.read("betas", betas)) std::tie(optimizer.beta1, optimizer.beta2) = betas;
  k.read("alpha", optimizer.alpha);
  k.read("centered", optimizer.centered);
  k.read("eps", optimizer.epsilon);
  k.read("weight_decay", optimizer.weight_decay);
  k.read("clip_norm", optimizer.clip_norm);
  k.read("ema", optimizer.average_decay);
  std::vector<nb::dict> groups;
  k.read("groups", groups);
  for (const nb::dict& given : groups) {
    Keywords own(given);
    ParameterGroup& group = optimizer.groups.emplace_back();
    own.read("pattern", group.pattern);
    own.read("lr", group.learning_rate);
    own.read("weight_decay", group.weight_decay);
    own.finish();
  }
}

void read(Keywords& k, Parallel& parallel) {
  if (std::string layout; k.read("parallel", layout)) parse_layout(layout, parallel);
  k.read("zero", parallel.zero);
  k.read("split", parallel.splits);
  k.read("stage_start", parallel.stage_starts);
  k.read("pipeline_schedule", parallel.schedule);
  k.read("in_flight", parallel.in_flight);
  k.read("timeout", parallel.timeout);
  if (parallel.pipeline == 1) k.refuse({"pipeline_schedule", "in_flight"}, "needs a layout with a pipeline");
}

void read_loop(Keywords& k, TrainOptions& options) {
  read(k, options.parallel);
  k.read("epochs", options.epochs);
  k.read("shuffle", options.shuffle);
  k.read("drop_last", options.drop_last);
  k.read_path("checkpoint", options.checkpoints.folder);
  k.read("checkpoint_every", options.checkpoints.every);
  k.read("checkpoint_keep", options.checkpoints.keep);
  k.read("resume", options.checkpoints.resume);
  k.read("validate_every", options.validation.every);
  k.read("patience", options.validation.patience);
  k.read("keep_best", options.validation.keep_best);
  k.read("find_nan", options.find_nan);
  k.read_path("trace", options.trace_file);
  if (options.steps) k.refuse({"epochs"}, "cannot be given with steps, which decides the length of the run");
  if (options.checkpoints.folder.empty()) k.refuse({"checkpoint_keep"}, "needs checkpoint");
}

}  // namespace

TrainOptions options_of(const nb::dict& keywords, Purpose purpose) {
  using enum Purpose;
  constexpr std::array kCalls = {"run or predict", "evaluate", "gradients", "a Trainer", "train"};
  Keywords k(keywords);
  TrainOptions options;
  read(k, options.run);
  k.read("batch_size", options.run.batch_size);
  k.read("sample_axes", options.run.sample_axes);
  k.read("memory_budget", options.run.memory_budget);
  if (purpose >= kEvaluating) read(k, options.objective);
  if (purpose >= kEvaluating && purpose != kDifferentiating) k.read("top_k", options.objective.top_k);
  if (purpose >= kDifferentiating) {
    read_loss_scale(k, options.run);
    read(k, options.tuning);
  }
  if (purpose >= kStepping) {
    read(k, options.optimizer);
    k.read("steps", options.steps);
    k.read("micro_batches", options.micro_batches);
  }
  if (purpose == kTraining) read_loop(k, options);
  k.finish_among_all(kCalls.at(static_cast<size_t>(purpose)));
  return options;
}

ExecutorOptions executor_options_of(const nb::dict& keywords) {
  Keywords k(keywords);
  ExecutorOptions options;
  read(k, options.run);
  k.read_word("batch_norm", options.batch_norm, parse_layer_mode);
  k.read_word("dropout", options.dropout, parse_layer_mode);
  k.finish_among_all("an Executor");
  return options;
}

DataOptions data_options_of(const nb::dict& keywords, const std::optional<std::string>& loss) {
  Keywords k(keywords);
  DataOptions options = {.notify = log_note};
  if (loss) options.losses = {{*loss}};
  k.read("classes", options.classes);
  k.read("new_classes", options.new_classes);
  k.read("like", options.like);
  k.read_path("resumed_checkpoint", options.resumed_folder);
  k.read("image_size", options.images.size);
  k.read("resize", options.images.resize);
  k.read("stretch", options.images.stretch);
  k.read("resample", options.images.resample);
  k.read("image_channels", options.images.channels);
  k.read("channels_last", options.images.channels_last);
  k.read("bgr", options.images.bgr);
  k.read("image_bits", options.images.bits);
  k.read("pixel_max", options.images.white);
  k.read("mean", options.images.mean);
  k.read("std", options.images.deviation);
  k.read_or_flag("random_crop", options.augmentation.crop_scale, 0.5);
  k.read("flip", options.augmentation.flip);
  k.read("seed", options.augmentation.seed);
  k.read("target", options.table.targets);
  k.read("columns", options.table.columns);
  k.read("drop_columns", options.table.dropped);
  k.read_word("decimal", options.table.decimal_mark, [](const std::string& word) {
    if (word != "point" && word != "comma") throw UsageError("decimal is '" + word + "'; expected point or comma");
    return word == "point" ? '.' : ',';
  });
  k.read_word("separator", options.table.separator, [](const std::string& word) {
    for (const auto& [name, separator] : kSeparators) {
      if (word == name) return separator;
    }
    throw UsageError("separator is '" + word + "'; expected comma, semicolon, tab, bar or space");
  });
  k.read("header", options.table.header);
  k.read("quotes", options.table.quotes);
  k.read("sequence_length", options.tokens.sequence_length);
  if (options.like && options.new_classes) k.refuse({"new_classes"}, "cannot be given with like, whose classes hold");
  k.finish();
  return options;
}

}  // namespace gradloom::python
