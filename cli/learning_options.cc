// The options that say what is learnt, and how.
#include "parser.h"

namespace gradloom::cli {
namespace {

void add_mode(CLI::App& app, const std::string& name, LayerMode& mode, const std::string& on, const std::string& off) {
  const auto set = [&mode, on, off](const std::string& word) {
    mode = word == on ? LayerMode::kTraining : word == off ? LayerMode::kInference : LayerMode::kAsExported;
  };
  app.add_option_function<std::string>(name, set, "The form of these layers in training")
      ->check(CLI::IsMember(Strings{"as-exported", on, off}));
}

Loss parse_loss(const std::string& text, Loss loss) {
  const Strings fields = CLI::detail::split(text, ',');
  loss.kind = fields[0];
  for (size_t i = 1; i < fields.size(); ++i) {
    const size_t equals = fields[i].find('=');
    const std::string key = fields[i].substr(0, equals == std::string::npos ? 0 : equals);
    const std::string value = fields[i].substr(equals + 1);
    if (key == "output" || key == "target") {
      (key == "output" ? loss.output : loss.target) = value;
    } else if (key != "weight" || !CLI::detail::lexical_cast(value, loss.weight)) {
      throw CLI::ValidationError("--loss",
                                 "expected output=NAME, target=NAME or weight=NUMBER, found '" + fields[i] + "'");
    }
  }
  return loss;
}

}  // namespace

void add_objective(CLI::App& app, LearningArguments& arguments, Objective& objective) {
  app.option_defaults()->group("Loss");
  add_repeated(app, "--loss", arguments.losses, "KIND",
               "cross-entropy, nll, mse, l1, huber, cosine, bce, model or dot.\n"
               "For several heads, repeat it as KIND,output=NAME,target=NAME,weight=W");
  app.add_option("--output", arguments.shared.output, "The tensor that the loss reads; by default the first output")
      ->type_name("NAME");
  app.add_option("--loss-model", objective.loss_model, "An ONNX graph that computes the loss")->type_name("FILE");
  app.add_option("--ignore-index", arguments.shared.ignore_index, "The label that counts for nothing")
      ->capture_default_str();
  app.add_option("--class-axis", arguments.shared.class_axis, "By default, the axis that the target lacks");
}

void add_tuning(CLI::App& app, LearningArguments& arguments, Tuning& tuning) {
  app.option_defaults()->group("What is trained");
  add_repeated(app, "--freeze", tuning.freeze, "GLOB", "Leave these parameters as they are");
  add_repeated(app, "--trainable", tuning.trainable, "GLOB", "Train only these parameters");
  add_repeated(app, "--reinit", tuning.reinit, "GLOB", "Start these parameters afresh, as PyTorch would");
  app.add_flag("--keep-merged", tuning.keep_merged, "Do not split equal parameters that the exporter merged");
  add_repeated(app, "--stop-gradient", tuning.stop_gradient, "NAME", "Let no gradient back through this tensor");
  app.add_option("--adapter", arguments.adapter, "LoRA factors to start from")->type_name("FILE");
  add_mode(app, "--batch-norm", tuning.batch_norm, "train", "frozen");
  add_mode(app, "--dropout", tuning.dropout, "on", "off");
}

void add_optimizer(CLI::App& app, Optimizer& optimizer) {
  app.option_defaults()->group("Optimizer");
  app.add_option("--optimizer", optimizer.kind, "adamw, adam or sgd")->capture_default_str();
  app.add_option("--lr", optimizer.learning_rate, "The learning rate")->capture_default_str();
  app.add_option("--schedule", optimizer.schedule, "constant, or linear or cosine decay to 0")->capture_default_str();
  app.add_option("--momentum", optimizer.momentum, "For sgd")->capture_default_str();
  app.add_flag("--nesterov", optimizer.nesterov, "For sgd with momentum");
  const auto set_betas = [&optimizer](const std::vector<double>& betas) {
    optimizer.beta1 = betas[0];
    optimizer.beta2 = betas[1];
  };
  app.add_option_function<std::vector<double>>("--betas", set_betas, "For adam and adamw; by default 0.9,0.999")
      ->expected(2)
      ->delimiter(',');
  app.add_option("--eps", optimizer.epsilon, "For adam and adamw")->capture_default_str();
  app.add_option("--weight-decay", optimizer.weight_decay, "By default 0.01 for adamw, and otherwise 0");
  app.add_option("--clip-norm", optimizer.clip_norm, "The greatest norm of all the gradients together");
}

void finish_learning(const LearningArguments& arguments, TrainOptions& options) {
  for (const std::string& loss : arguments.losses)
    options.objective.losses.push_back(parse_loss(loss, arguments.shared));
}

}  // namespace gradloom::cli
