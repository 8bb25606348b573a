#include "train/identity.h"

#include <cstdlib>

#include "dataset/dataset_access.h"
#include "dataset/texts.h"
#include "files/model_access.h"
#include "options/stored.h"
#include "store/checksum.h"
#include "training/loss_scale.h"
#include "training/schedule.h"
#include "training/update_rules.h"

namespace gradloom {
namespace {

using data::Checksum;

constexpr int64_t kSampledBytes = int64_t{64} << 20U;
constexpr size_t kMaxDifferences = 8;
constexpr std::string_view kMetadata = "metadata/";
constexpr std::string_view kLabels = "labels/";
constexpr int64_t kBlockBytes = int64_t{4} << 20U;

void add_graph(const onnx::GraphDef& graph, Checksum& sum);

void add_attribute(const onnx::AttributeDef& attribute, Checksum& sum) {
  const auto add = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::shared_ptr<const onnx::GraphDef>>) {
      add_graph(*value, sum);
    } else if constexpr (std::is_same_v<T, onnx::AttributeReference>) {
      sum.add(value.name);
    } else if constexpr (std::is_arithmetic_v<T>) {
      sum.add_bytes(&value, sizeof value);
    } else if constexpr (requires { sum.add(value); }) {
      sum.add(value);
    } else if constexpr (requires { value.begin(); }) {
      sum.add(join(value));
    }
  };
  std::visit(add, attribute);
}

void add_structure(const onnx::GraphDef& graph, Checksum& sum) {
  sum.add(join(onnx::names_of(graph.inputs))).add(join(onnx::names_of(graph.outputs)));
  for (const onnx::NodeDef& node : graph.nodes) {
    sum.add(node.name).add(node.domain).add(node.op_type).add(join(node.inputs)).add(join(node.outputs));
    const auto stored = node.metadata.find(onnx::kStoredAsKey);
    for (const auto& [name, attribute] : node.attributes) {
      add_attribute(attribute, sum.add(stored == node.metadata.end() ? name : stored->second));
    }
  }
}

void add_graph(const onnx::GraphDef& graph, Checksum& sum) {
  add_structure(graph, sum);
  for (const auto& [name, initializer] : graph.initializers) sum.add(name).add(initializer.value);
}

std::string describe(const Type& type, const Checksum& sum) { return strf("{} with the checksum {}", type, sum.hex()); }

// The samples are taken as the first epoch gets them, so how they are stored makes no difference, and augmentation
// does. To read a large set whole would cost an epoch's loading, so samples spread evenly over it stand for the rest.
void add_data(const std::string& prefix, const Network& network, const Feed& feed, Identity& identity) {
  LoadedBatch room = feed.make_room(1);
  int64_t sample_bytes = 1;
  for (const Type& type : room.batch.types) sample_bytes += type.bytes();
  const int64_t stride = feed.samples() / std::max<int64_t>(kSampledBytes / sample_bytes, 1) + 1;
  std::vector<Checksum> sums(room.batch.types.size());
  for (int64_t sample = 0; sample < feed.samples(); sample += stride) {
    feed.load({&sample, 1}, room, /*epoch=*/0);
    for (size_t i = 0; i < sums.size(); ++i) sums[i].add_bytes(room.batch.data[i], room.batch.types[i].bytes());
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    Type type = room.batch.types[i];
    if (room.has_samples[i]) type.shape[0] = feed.samples();
    identity[prefix + network.ports()[i].name] = describe(type, sums[i]);
  }
}

// Whether an array may say what the model is to learn. That is every array but the model's images and its large inputs
// of measurements. A model that computes its own loss may take its targets as any input but the largest.
bool may_hold_labels(size_t array, const onnx::Model& model, const Network& network, const Feed& feed) {
  const onnx::Port& port = network.ports()[array];
  const data::Samples& samples = feed.array(array);
  const auto is_read_by = [&](const Loss& loss) { return loss.target == port.name || loss.padding_mask == port.name; };
  const auto is_in_name = [&](const char* word) { return port.name.find(word) != std::string::npos; };
  if (!onnx::has(onnx::names_of(model.graph.inputs), port.name) || std::ranges::any_of(network.losses(), is_read_by) ||
      std::ranges::any_of(std::array{"label", "target", "mask"}, is_in_name)) {
    return true;
  }
  for (size_t other = 0; network.has_own_loss() && other < network.ports().size(); ++other) {
    if (feed.array(other).size() > samples.size()) return true;
  }
  const Type type = {port.dtype.value_or(samples.dtype()), samples.shape()};
  const bool holds_measurements = is_float(type.dtype) || type.dtype == DType::kU8;
  return !samples.is_decoded() && (!holds_measurements || type.bytes() <= kSampledBytes);
}

// One corrected label makes another run, so these arrays are read whole.
void add_labels(const std::string& prefix, const onnx::Model& model, const Network& network, const Feed& feed,
                Identity& identity) {
  const LoadedBatch one = feed.make_room(1);
  if (one.texts)
    identity[prefix + "text"] = "tokens with the checksum " + one.texts->sequences.summary().checksum.hex();
  for (size_t i = 0; i < network.ports().size(); ++i) {
    if (one.texts && one.texts->fields.contains(network.ports()[i].name)) continue;
    if (!one.has_samples[i] || !may_hold_labels(i, model, network, feed)) continue;
    const Type& sample = one.batch.types[i];
    const int64_t block = std::max<int64_t>(kBlockBytes / std::max<int64_t>(sample.bytes(), 8), 1);
    std::vector<std::byte> bytes(std::min(block, feed.samples()) * sample.bytes());
    Checksum sum;
    for (int64_t first = 0; first < feed.samples() && !bytes.empty(); first += block) {
      const Ints samples = iota(first, std::min(first + block, feed.samples()));
      feed.array(i).read(samples, data::kPlain, sample.dtype, bytes.data());
      sum.add_bytes(bytes.data(), samples.size() * sample.bytes());
    }
    identity[prefix + network.ports()[i].name] = describe({sample.dtype, feed.array(i).shape()}, sum);
  }
}

// Whether the validation data can change the weights that a run ends with.
bool affects_result(const Validation& validation) { return validation.patience || validation.keep_best; }

// The options whose effect is known only once the run is compiled, or that matter only beside others.
void add_effects(const TrainOptions& options, const TrainingSetup& training, Identity& identity) {
  identity["option/--batch-size"] = std::to_string(training.order.batch_size(0));
  if (!training.stepper.caveats().empty()) {
    identity["option/--micro-batches"] = std::to_string(training.stepper.parts());
  }
  if (options.validation.patience) identity["option/--patience"] = "true";
}

// With the defaults that depend on other options spelled out, so that runs which compute the same compare equal.
// `is_early` is for a run of an earlier release, where a setting that Muon was given held for all the parameters.
Identity with_defaults(Identity identity, bool is_early) {
  TrainOptions options = restore_options(identity);
  Optimizer& own = options.optimizer;
  const std::span<const UpdateRule> rules = update_rules();
  const auto rule = std::ranges::find(rules, own.kind, &UpdateRule::name);
  if (rule == rules.end()) return identity;
  const Settings& usual = rule->defaults;
  const Settings& of_others =
      rule->others.empty() ? usual : std::ranges::find(rules, rule->others, &UpdateRule::name)->defaults;
  if (rule->others.empty() || !is_early) {
    own.weight_decay = usual.weight_decay;
    own.epsilon = usual.epsilon;
  }
  own.momentum = std::max(usual.momentum, 0.0);
  own.nesterov = usual.nesterov.value_or(false);
  own.alpha = usual.alpha;
  own.beta1 = of_others.beta1;
  own.beta2 = of_others.beta2;
  if (own.schedule == "step") {
    own.gamma = gamma_of({});
    const int64_t steps = std::strtoll(identity["schedule/steps"].c_str(), nullptr, 10);
    own.step_size = step_size_of(own, steps);
    identity["schedule/steps"] = std::to_string(*own.step_size);  // the length counts only through this
  }
  Lora& lora = options.tuning.lora;
  if (!identity.contains("option/--adapter")) lora.alpha = static_cast<double>(lora.rank);
  for (const auto& [key, value] : store_options(options)) {
    if (!identity.contains(key) || identity[key] == "null") identity[key] = value;
  }
  return identity;
}

std::string difference(const std::string& key, const Identity& saved, const Identity& current, const char* wording) {
  static constexpr std::pair<std::string_view, const char*> kSubjects[] = {
      {"option/", "{}"},
      {"model/graph", "the model's graph"},
      {"model/weight/", "the model's tensor '{}'"},
      {"data/training/", "the training data's '{}'"},
      {"data/validation/", "the validation data's '{}'"},
      {"labels/training/", "the training data's '{}'"},
      {"labels/validation/", "the validation data's '{}'"},
      {kMetadata, "the data's '{}'"},
      {"schedule/steps", "the number of steps (--steps or --epochs), which the schedule spans,"},
      {"", "{}"}};
  const auto& [prefix, subject] =
      *std::ranges::find_if(kSubjects, [&](const auto& entry) { return key.starts_with(entry.first); });
  const auto value_in = [&](const Identity& identity) -> std::string {
    const std::string value = identity.contains(key) ? identity.at(key) : "null";
    if (key.ends_with("--scores") && value != "null") return value == "true" ? "probabilities" : "logits";
    if (value == "true") return "given";
    return value == "null" || value == "false" || value == "[]" || value == R"("")" ? "absent" : value;
  };
  const std::string name = key.substr(prefix.size());
  const std::array words = {format_arguments(subject, fmt::make_format_args(name)), value_in(saved), value_in(current)};
  return format_arguments(wording, fmt::make_format_args(words[0], words[1], words[2]));
}

}  // namespace

bool is_from_earlier_release(const Identity& identity) {
  return !identity.contains("option/--unfreeze") || identity.contains(kPrecedentKey);
}

Identity identify(const onnx::Model& model) {
  Checksum sum;
  for (const auto& [domain, version] : model.opsets) sum.add(domain).add(std::to_string(version));
  add_structure(model.graph, sum);
  for (const auto& [name, function] : model.functions) add_graph(function.body, sum.add(name));
  Identity identity = {{"model/graph", strf("{} nodes with the checksum {}", model.graph.nodes.size(), sum.hex())}};
  for (const auto& [name, initializer] : model.graph.initializers) {
    identity["model/weight/" + name] = describe(type_of(initializer.value), Checksum().add(initializer.value));
  }
  return identity;
}

Identity identify(TrainOptions options, int64_t steps) {
  options.run.loss_scale = loss_scale_of(options.run);
  Identity identity = store_options(options);
  if (depends_on_length(options.optimizer)) identity["schedule/steps"] = std::to_string(steps);
  if (const Arrays& adapter = options.tuning.lora.adapter; !adapter.empty()) {
    Checksum sum;
    for (const auto& [name, array] : adapter) sum.add(name).add(array);
    identity["option/--adapter"] = "one with the checksum " + sum.hex();
  }
  if (options.objective.loss_model) {
    Checksum sum;
    add_graph(ModelAccess::of(*options.objective.loss_model).graph, sum);
    identity["option/--loss-model"] = "one with the checksum " + sum.hex();
  }
  return identity;
}

Identity without_loop(Identity identity) {
  std::erase_if(identity, [](const auto& entry) {
    constexpr std::array kOfLoop = {"data/",
                                    "labels/",
                                    "metadata/",
                                    "option/--batch-size",
                                    "option/--micro-batches",
                                    "option/--patience",
                                    "option/--validate-every",
                                    "option/--keep-best",
                                    "option/--drop-last",
                                    "option/--no-shuffle"};
    return std::ranges::any_of(kOfLoop, [&](const char* prefix) { return entry.first.starts_with(prefix); });
  });
  return identity;
}

Identity identify(const onnx::Model& model, const Dataset& data, const Dataset& validation, TrainOptions options,
                  const Network& network, const Feed& feed, const TrainingSetup& training) {
  if (const std::vector<Loss>& losses = options.objective.losses; options.tuning.new_head == 0) {
    options.tuning.new_head = count_classes(data, losses.empty() ? Loss() : losses[0]);
  }
  Identity identity = identify(model);
  identity.merge(identify(options, training.steps));
  add_effects(options, training, identity);
  // In the model's own types, so that a run can move to another device.
  const Feed converted = Feed(feed).suit(host_device());
  add_data("data/training/", network, converted, identity);
  add_labels("labels/training/", model, network, converted, identity);
  if (affects_result(options.validation)) {
    const Feed held_out = network.feed(validation, false);
    add_data("data/validation/", network, held_out, identity);
    add_labels("labels/validation/", model, network, held_out, identity);
    if (options.validation.every) identity["option/--validate-every"] = std::to_string(*options.validation.every);
  }
  for (const auto& [key, value] : network.model().metadata) {
    const auto own = model.metadata.find(key);
    if (own == model.metadata.end() || own->second != value) identity[strf("{}{}", kMetadata, key)] = value;
  }
  return identity;
}

Identity identify_work(const Identity& run, const TrainOptions& options, const TrainingSetup& training,
                       const Network& network, const Dataset& validation) {
  const Parallel& parallel = options.parallel;
  const auto text = [](std::optional<int64_t> number) { return number ? std::to_string(*number) : "null"; };
  Identity identity = {
      {"option/--parallel", strf("data={},tensor={},pipeline={}", parallel.data, parallel.tensor, parallel.pipeline)},
      {"option/--zero", text(parallel.zero)},
      {"option/--split", strf("[{}]", join(parallel.splits))},
      {"option/--stage-start", strf("[{}]", join(parallel.stage_starts))},
      {"option/--pipeline-schedule", parallel.schedule},
      {"option/--in-flight", text(parallel.in_flight)},
      {"option/--micro-batches", text(options.micro_batches)},
      {"option/--memory-budget", text(options.run.memory_budget)},
      {"option/--disable-pass", strf("[{}]", join(options.run.disabled_passes))},
      {"option/--device", options.run.device.substr(0, options.run.device.find(':'))},
      {"option/--tf32", strf("{}", options.run.tf32)},
      {"option/--validate-every", text(options.validation.every)},
      {"option/--patience", text(options.validation.patience)},
      {"option/--trace", strf("{}", !options.trace_file.empty())},
      {"the number of steps", text(training.steps)}};
  if (const std::optional<BudgetFit>& fit = training.stepper.fitted()) {
    identity["the fit to the memory budget, which depends on --threads,"] =
        strf("{} micro-batches, {} at once", fit->parts, std::min(fit->parts, fit->in_flight));
  }
  if (!validation.empty() && !affects_result(options.validation)) {
    add_data("data/validation/", network, network.feed(validation, false), identity);
  }
  identity.insert(run.begin(), run.end());
  return identity;
}

std::string list_differences(const Identity& saved, const Identity& current, std::string_view prefix,
                             const char* wording) {
  // An option that is newer than the checkpoint had its default there.
  const Identity defaults = store_options({.objective = {.losses = {Loss()}}});
  const auto value_in = [&](const Identity& identity, const std::string& key) {
    return identity.contains(key) ? identity.at(key) : defaults.contains(key) ? defaults.at(key) : "";
  };
  Identity both = saved;
  both.insert(current.begin(), current.end());
  // Not every checkpoint has the labels' checksums, and an array that differs in its samples too is named once.
  std::erase_if(both, [&](const auto& entry) {
    const std::string& key = entry.first;
    if (!key.starts_with(kLabels)) return false;
    const std::string sampled = "data/" + key.substr(kLabels.size());
    return !saved.contains(key) || !current.contains(key) || value_in(saved, sampled) != value_in(current, sampled);
  });
  const Identity saved_in_effect = with_defaults(saved, is_from_earlier_release(saved));
  const Identity current_in_effect = with_defaults(current, is_from_earlier_release(saved));
  onnx::Names differences;
  for (const auto& [key, value] : both) {
    // The answers follow from the options, and a precedent is taken over.
    if (!key.starts_with(prefix) || key.ends_with(onnx::kAnswersKey) || key == kPrecedentKey) continue;
    if (value_in(saved, key) != value_in(current, key) &&
        value_in(saved_in_effect, key) != value_in(current_in_effect, key)) {
      differences.push_back(difference(key, saved, current, wording));
    }
  }
  if (differences.size() > kMaxDifferences + 1) {
    differences[kMaxDifferences] = strf("and {} more", differences.size() - kMaxDifferences);
    differences.resize(kMaxDifferences + 1);
  }
  return join(differences, "\n  ");
}

void check_same(const Identity& saved, const Identity& current, std::string_view prefix, std::string_view remedy) {
  const std::string differences = list_differences(saved, current, prefix, "{} was {}, and is now {}");
  check(differences.empty(), "it is from another run:\n  {}\n{}", differences, remedy);
}

onnx::Metadata metadata_of(const Identity& identity) {
  onnx::Metadata metadata;
  for (const auto& [key, value] : identity) {
    if (key.starts_with(kMetadata)) metadata[key.substr(kMetadata.size())] = value;
  }
  return metadata;
}

}  // namespace gradloom
