#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace gradloom::python {
namespace {

// Each keyword is taken out as it is read, so what is left is unknown. None is the default.
class Keywords {
 public:
  explicit Keywords(nb::handle given) : left_(copied_dict(given)) {}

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

  void read_path(const char* name, std::string& field) {
    if (std::filesystem::path path; read(name, path)) field = path;
  }

  template <class T>
  void read_word(const char* name, T& field, T (*parse)(const std::string&)) {
    if (std::string word; read(name, word)) field = parse(word);
  }

  void finish() const {
    if (!left_.empty()) throw nb::type_error(nb::str("there is no option {}").format(left_.keys()[0]).c_str());
  }

 private:
  nb::dict left_;
};

void read(Keywords& k, RunOptions& run) {
  k.read("batch_size", run.batch_size);
  k.read("seed", run.seed);
  k.read("threads", run.threads);
  k.read("device", run.device);
  k.read("tf32", run.tf32);
  k.read_word("precision", run.precision, parse_precision);
  if (const nb::object scale = k.take("loss_scale"); !scale.is_none()) {
    run.loss_scale =
        scale.equal(nb::str("auto")) ? LossScale() : LossScale{static_cast<double>(nb::float_(scale)), false};
  }
  k.read("memory_budget", run.memory_budget);
  run.notify = [](const std::string& note) {
    const nb::gil_scoped_acquire acquire;
    nb::module_::import_("logging")
        .attr("getLogger")("gradloom")
        .attr("warning")("%s", nb::bytes(note.data(), note.size()).attr("decode")("utf-8", "replace"));
  };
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
  k.read("top_k", objective.top_k);
}

void read(Keywords& k, Tuning& tuning) {
  k.read("freeze", tuning.freeze);
  k.read("trainable", tuning.trainable);
  k.read("reinit", tuning.reinit);
  k.read("new_head", tuning.new_head);
  k.read("lora", tuning.lora.rank);
  k.read("lora_alpha", tuning.lora.alpha);
  k.read("lora_targets", tuning.lora.targets);
  if (const nb::object adapter = k.take("adapter"); !adapter.is_none()) {
    for (const auto& [name, factor] : arrays_of(adapter)) tuning.lora.adapter[name] = factor.clone();
  }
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
}

}  // namespace

TrainOptions options_of(const nb::dict& keywords) {
  Keywords k(keywords);
  TrainOptions options;
  read(k, options.run);
  read(k, options.objective);
  read(k, options.tuning);
  read(k, options.optimizer);
  read(k, options.parallel);
  k.read("steps", options.steps);
  k.read("micro_batches", options.micro_batches);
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
  k.finish();
  return options;
}

DataOptions data_options_of(const nb::dict& keywords, const TrainOptions& training) {
  Keywords k(keywords);
  DataOptions options = {.losses = training.objective.losses, .notify = training.run.notify};
  k.read("classes", options.classes);
  k.read("new_classes", options.new_classes);
  k.read("like", options.like);
  k.read("image_size", options.images.size);
  k.read("resize", options.images.resize);
  k.read("mean", options.images.mean);
  k.read("std", options.images.deviation);
  k.read("random_crop", options.augmentation.crop_scale);
  k.read("flip", options.augmentation.flip);
  k.read("seed", options.augmentation.seed);
  k.read("target", options.table.targets);
  k.read("columns", options.table.columns);
  k.read("drop_columns", options.table.dropped);
  k.read("sequence_length", options.tokens.sequence_length);
  k.finish();
  return options;
}

}  // namespace gradloom::python
