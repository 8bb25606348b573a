// The options that say what is learnt, and how.
#include "parser.h"

namespace gradloom::cli {
namespace {

void add_mode(CLI::App& app, const std::string& name, LayerMode& mode, const std::string& on, const std::string& off) {
  const auto set = [&mode](const std::string& word) { mode = parse_layer_mode(word); };
  app.add_option_function<std::string>(name, set, "The form of these layers in training; by default auto")
      ->check(CLI::IsMember(Strings{"auto", "as-exported", on, off}));
}

// Reads FIRST,KEY=VALUE,... and returns FIRST. `set` says whether it could take a field.
std::string parse_fields(const std::string& option, const std::string& text, const std::string& expected,
                         const std::function<bool(const std::string& key, const std::string& value)>& set) {
  const Strings fields = CLI::detail::split(text, ',');
  for (size_t i = 1; i < fields.size(); ++i) {
    const size_t equals = fields[i].find('=');
    if (equals != std::string::npos && set(fields[i].substr(0, equals), fields[i].substr(equals + 1))) continue;
    throw CLI::ValidationError(option, "expected " + expected + ", found '" + fields[i] + "'");
  }
  return fields[0];
}

Loss parse_loss(const std::string& text, Loss loss) {
  const auto set = [&](const std::string& key, const std::string& value) {
    if (key == "weight") return CLI::detail::lexical_cast(value, loss.weight);
    if (key != "output" && key != "target") return false;
    (key == "output" ? loss.output : loss.target) = value;
    return true;
  };
  loss.kind = parse_fields("--loss", text, "output=NAME, target=NAME or weight=NUMBER", set);
  return loss;
}

ParameterGroup parse_group(const std::string& text) {
  ParameterGroup group;
  const auto set = [&](const std::string& key, const std::string& value) {
    if (key != "lr" && key != "weight-decay") return false;
    return CLI::detail::lexical_cast(value, (key == "lr" ? group.learning_rate : group.weight_decay).emplace());
  };
  group.pattern = parse_fields("--group", text, "lr=NUMBER or weight-decay=NUMBER", set);
  return group;
}

void add_lora(CLI::App& app, LearningArguments& arguments, Lora& lora) {
  app.add_option("--lora", lora.rank, "Freeze the model, and train factors of this rank beside its weights")
      ->check(CLI::PositiveNumber.description(""))
      ->type_name("RANK");
  app.add_option("--lora-alpha", lora.alpha, "The factors' product is scaled by alpha / rank; by default the rank");
  add_repeated(app, "--lora-target", lora.targets, "GLOB", "Adapt only these weights");
  app.add_option("--adapter", arguments.adapter, "LoRA factors to start from")->type_name("FILE");
  if (app.get_name() == "grad") return;
  app.add_option("--save-adapter", arguments.save_adapter, "Also write what LoRA trained, alone, as .safetensors")
      ->type_name("FILE");
}

void add_schedule(CLI::App& app, Optimizer& optimizer) {
  app.add_option("--schedule", optimizer.schedule, "constant; linear or cosine, which fall to 0; or step")
      ->capture_default_str();
  app.add_option("--warmup", optimizer.warmup, "First raise the rate from 0 over this many steps")->type_name("STEPS");
  app.add_option("--step-size", optimizer.step_size,
                 "For step: how often the rate falls; by default a third of the run")
      ->type_name("STEPS");
  app.add_option("--gamma", optimizer.gamma, "For step: the factor that it falls by; by default 0.1");
}

}  // namespace

void add_objective(CLI::App& app, LearningArguments& arguments, Objective& objective) {
  app.option_defaults()->group("Loss");
  add_repeated(app, "--loss", arguments.losses, "KIND",
               "cross-entropy, nll, mse, l1, huber, cosine, bce, dice, model or dot.\n"
               "For several heads, repeat it as KIND,output=NAME,target=NAME,weight=W");
  app.add_option("--output", arguments.shared.output, "The tensor that the loss reads; by default the first output")
      ->type_name("NAME");
  app.add_option("--loss-model", arguments.loss_model, "An ONNX graph that computes the loss")->type_name("FILE");
  app.add_option("--ignore-index", arguments.shared.ignore_index, "The label that counts for nothing")
      ->capture_default_str();
  app.add_option("--class-axis", arguments.shared.class_axis,
                 "By default, the axis that the target lacks or the graph shows");
  const auto set_scores = [&arguments](const std::string& word) {
    arguments.shared.reads_probabilities = parse_scores(word);
  };
  app.add_option_function<std::string>("--scores", set_scores,
                                       "What the output holds, where the graph does not show it")
      ->check(CLI::IsMember({"logits", "probabilities"}));
  app.add_option("--padding-mask", arguments.shared.padding_mask,
                 "The array that is 0 where a position does not count, or none; by default the model's mask")
      ->type_name("NAME");
  app.add_flag("--shift-labels,!--no-shift-labels", arguments.shared.shift_labels,
               "Predict the next position's label; by default if labels repeat a causal model's input");
  app.add_option("--label-smoothing", arguments.shared.label_smoothing,
                 "For cross-entropy: spread this share of each label over all classes");
  app.add_option("--class-weights", arguments.shared.class_weights, "For cross-entropy and nll: one for each class")
      ->delimiter(',')
      ->type_name("A,B");
  app.add_option("--top-k", objective.top_k, "Also measure how often the label is among this many highest scores")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();
}

void add_tuning(CLI::App& app, LearningArguments& arguments, Tuning& tuning) {
  app.option_defaults()->group("What is trained");
  add_repeated(app, "--freeze", tuning.freeze, "GLOB", "Never train these parameters");
  add_repeated(app, "--unfreeze", tuning.unfreeze, "GLOB",
               "Train these too: frozen parameters, constants, or tensors in doubt");
  add_repeated(app, "--trainable", tuning.trainable, "GLOB", "Train only these parameters");
  add_repeated(app, "--reinit", tuning.reinit, "GLOB", "Start these parameters afresh, as PyTorch would");
  const auto add_tie = [&tuning](const std::string& text) { tuning.tie.push_back(parse_tie(text)); };
  app.add_option_function<std::string>("--tie", add_tie,
                                       "Train two tensors as one weight, from the first's values. It repeats")
      ->trigger_on_parse()
      ->type_name("A,B");
  add_repeated(app, "--untie", tuning.untie, "GLOB", "Give each use of these tensors a weight of its own");
  app.add_flag("--keep-merged", tuning.keep_merged, "Do not split equal parameters that the exporter merged");
  add_repeated(app, "--stop-gradient", tuning.stop_gradient, "NAME", "Let no gradient back through this tensor");
  app.add_option("--new-head", tuning.new_head, "A fresh last layer for N classes; by default, those of the data")
      ->expected(0, 1)
      ->default_str("0")
      ->check(CLI::NonNegativeNumber.description(""))
      ->option_text("[N]");
  add_lora(app, arguments, tuning.lora);
  add_mode(app, "--batch-norm", tuning.batch_norm, "train", "frozen");
  add_mode(app, "--dropout", tuning.dropout, "on", "off");
}

void add_optimizer(CLI::App& app, Optimizer& optimizer) {
  app.option_defaults()->group("Optimizer");
  app.add_option("--optimizer", optimizer.kind, "adamw, adam, sgd, rmsprop, adagrad, lamb or muon")
      ->capture_default_str();
  app.add_option("--lr", optimizer.learning_rate, "The learning rate")->capture_default_str();
  add_schedule(app, optimizer);
  app.add_option("--momentum", optimizer.momentum, "For sgd and rmsprop (0), and muon (0.95)");
  app.add_flag("--nesterov,!--no-nesterov", optimizer.nesterov, "For sgd with momentum (off), and muon (on)");
  const auto set_betas = [&optimizer](const std::vector<double>& betas) {
    optimizer.beta1 = betas[0];
    optimizer.beta2 = betas[1];
  };
  app.add_option_function<std::vector<double>>("--betas", set_betas, "For adamw, adam and lamb; by default 0.9,0.999")
      ->expected(2)
      ->delimiter(',');
  app.add_option("--alpha", optimizer.alpha, "For rmsprop: the smoothing constant; by default 0.99");
  app.add_flag("--centered", optimizer.centered, "For rmsprop: divide by the gradient's deviation");
  app.add_option("--eps", optimizer.epsilon, "By default 1e-8; 1e-10 for adagrad, 1e-6 for lamb and 1e-7 for muon");
  app.add_option("--weight-decay", optimizer.weight_decay, "By default 0.01 for adamw and lamb, 0.1 for muon, else 0");
  app.add_option("--clip-norm", optimizer.clip_norm, "The greatest norm of all the gradients together");
  const auto add_group = [&optimizer](const std::string& text) { optimizer.groups.push_back(parse_group(text)); };
  app.add_option_function<std::string>("--group", add_group,
                                       "Other settings for some parameters: GLOB,lr=X,weight-decay=Y. It repeats")
      ->trigger_on_parse()
      ->type_name("GLOB,...");
  app.add_option("--ema", optimizer.average_decay, "Validate and write a moving average of the weights, such as 0.999")
      ->type_name("DECAY");
}

void finish_learning(const LearningArguments& arguments, TrainOptions& options) {
  const Loss& shared = arguments.shared;
  std::vector<Loss>& losses = options.objective.losses;
  for (const std::string& loss : arguments.losses) losses.push_back(parse_loss(loss, shared));
  // Among several losses, these are meant for the ones that have them.
  const auto takes_smoothing = [](const Loss& loss) { return loss.kind == "cross-entropy"; };
  const auto takes_weights = [&](const Loss& loss) { return takes_smoothing(loss) || loss.kind == "nll"; };
  const auto takes_scores = [&](const Loss& loss) {
    return takes_weights(loss) || loss.kind == "bce" || loss.kind == "dice";
  };
  for (Loss& loss : losses) {
    if (!takes_smoothing(loss) && std::ranges::any_of(losses, takes_smoothing)) loss.label_smoothing = 0;
    if (!takes_weights(loss) && std::ranges::any_of(losses, takes_weights)) loss.class_weights.clear();
    if (!takes_weights(loss) && std::ranges::any_of(losses, takes_weights)) loss.shift_labels.reset();
    if (!takes_scores(loss) && std::ranges::any_of(losses, takes_scores)) loss.reads_probabilities.reset();
  }
  if (losses.empty() && (shared.label_smoothing != 0 || !shared.class_weights.empty())) {
    throw CLI::ValidationError("--label-smoothing and --class-weights need --loss cross-entropy");
  }
  if (!arguments.save_adapter.empty() && options.tuning.lora.rank == 0 && arguments.adapter.empty()) {
    throw CLI::RequiresError("--save-adapter", "--lora");
  }
}

}  // namespace gradloom::cli
