#include "arguments.h"

#include <CLI/CLI.hpp>

#include "gradloom/gradloom.h"

namespace gradloom::cli {
namespace {

using Strings = std::vector<std::string>;

// What the parser fills in, beside the arguments themselves.
struct Raw {
  Strings losses;
  Loss shared;  // the fields that a --loss does not set itself
  std::vector<double> betas;
};

// An option that may repeat. It takes one value each time, so that it neither swallows the model's name nor reads a
// glob's brackets as a list.
CLI::Option* add_repeated(CLI::App& app, const std::string& name, Strings& values, const std::string& kind,
                          const std::string& help) {
  const auto add = [&values](const std::string& value) { values.push_back(value); };
  return app.add_option_function<std::string>(name, add, help)->trigger_on_parse()->type_name(kind);
}

void add_model_and_data(CLI::App& app, Arguments& arguments) {
  RunOptions& run = arguments.options.run;
  app.add_option("model", arguments.file, "The ONNX file")->required();
  add_repeated(app, "--data", arguments.data, "[NAME=]FILE",
               "Named arrays (.npz), or one array (.npy, IDX, .pb) for an input or `target`");
  app.add_option("--batch-size", run.batch_size, "Samples at a time")->check(CLI::PositiveNumber.description(""));
  app.add_option("--seed", run.seed, "For shuffling, dropout and --reinit")->capture_default_str();
  app.add_option("--threads", run.threads, "By default, the cores that the process may use")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--device", "Where to run")->check(CLI::IsMember({"cpu"}));
  app.add_option("--dump", run.dump_folder, "Write the IR after each pass to this folder")
      ->type_name("DIR")
      ->group("Debugging");
  add_repeated(app, "--disable-pass", run.disabled_passes, "NAME", "Leave out a pass")->group("Debugging");
}

void add_objective(CLI::App& app, Arguments& arguments, Raw& raw) {
  app.option_defaults()->group("Loss");
  add_repeated(app, "--loss", raw.losses, "KIND",
               "cross-entropy, nll, mse, l1, huber, cosine, bce, model or dot.\n"
               "For several heads, repeat it as KIND,output=NAME,target=NAME,weight=W");
  app.add_option("--output", raw.shared.output, "The tensor that the loss reads; by default the first output")
      ->type_name("NAME");
  app.add_option("--loss-model", arguments.options.objective.loss_model, "An ONNX graph that computes the loss")
      ->type_name("FILE");
  app.add_option("--ignore-index", raw.shared.ignore_index, "The label that counts for nothing")->capture_default_str();
  app.add_option("--class-axis", raw.shared.class_axis, "By default, the axis that the target lacks");
}

void add_mode(CLI::App& app, const std::string& name, LayerMode& mode, const std::string& on, const std::string& off) {
  const auto set = [&mode, on, off](const std::string& word) {
    mode = word == on ? LayerMode::kTraining : word == off ? LayerMode::kInference : LayerMode::kAsExported;
  };
  app.add_option_function<std::string>(name, set, "The form of these layers in training")
      ->check(CLI::IsMember(Strings{"as-exported", on, off}));
}

void add_tuning(CLI::App& app, Tuning& tuning) {
  app.option_defaults()->group("What is trained");
  add_repeated(app, "--freeze", tuning.freeze, "GLOB", "Leave these parameters as they are");
  add_repeated(app, "--trainable", tuning.trainable, "GLOB", "Train only these parameters");
  add_repeated(app, "--reinit", tuning.reinit, "GLOB", "Start these parameters afresh, as PyTorch would");
  app.add_flag("--keep-merged", tuning.keep_merged, "Do not split equal parameters that the exporter merged");
  add_repeated(app, "--stop-gradient", tuning.stop_gradient, "NAME", "Let no gradient back through this tensor");
  add_mode(app, "--batch-norm", tuning.batch_norm, "train", "frozen");
  add_mode(app, "--dropout", tuning.dropout, "on", "off");
}

void add_training(CLI::App& app, Arguments& arguments, Raw& raw) {
  TrainOptions& options = arguments.options;
  Optimizer& optimizer = options.optimizer;
  app.option_defaults()->group("Optimizer");
  app.add_option("--optimizer", optimizer.kind, "adamw, adam or sgd")->capture_default_str();
  app.add_option("--lr", optimizer.learning_rate, "The learning rate")->capture_default_str();
  app.add_option("--schedule", optimizer.schedule, "constant, or linear or cosine decay to 0")->capture_default_str();
  app.add_option("--momentum", optimizer.momentum, "For sgd")->capture_default_str();
  app.add_flag("--nesterov", optimizer.nesterov, "For sgd with momentum");
  app.add_option("--betas", raw.betas, "For adam and adamw; by default 0.9,0.999")->expected(2)->delimiter(',');
  app.add_option("--eps", optimizer.epsilon, "For adam and adamw")->capture_default_str();
  app.add_option("--weight-decay", optimizer.weight_decay, "By default 0.01 for adamw, and otherwise 0");
  app.add_option("--clip-norm", optimizer.clip_norm, "The greatest norm of all the gradients together");

  app.option_defaults()->group("The run");
  app.add_option("--epochs", options.epochs, "Passes over the data")->capture_default_str();
  app.add_option("--steps", options.steps, "Updates, going round the data as often as needed")->excludes("--epochs");
  app.add_option("--micro-batches", options.micro_batches, "Compute each batch in this many parts");
  app.add_flag("!--no-shuffle", options.shuffle, "Take the samples in order");
  app.add_flag("--drop-last", options.drop_last, "Leave out an epoch's last batch if it is short");
  add_repeated(app, "--val", arguments.validation, "[NAME=]FILE", "Data to evaluate on after each epoch");
  app.add_option("--log", arguments.log, "Write a line of JSON for each step")->type_name("FILE");
  app.add_option("--trace", options.trace_file, "Write a timeline of the kernels, for Perfetto")->type_name("FILE");
  app.add_flag("--profile", arguments.profile, "Print where the time went");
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

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help, const std::string& example) {
  return *app.add_subcommand(name, help)->footer("Example: gradloom " + name + " " + example);
}

void add_commands(CLI::App& app, Arguments& arguments, Raw& raw) {
  CLI::App& train = add_command(app, "train", "Train a model, and write it with its new weights",
                                "model.onnx --data train.npz --loss cross-entropy --epochs 3 --out trained.onnx");
  add_model_and_data(train, arguments);
  train.add_option("--out", arguments.out, "Where to write the trained model")->required()->type_name("FILE");
  add_objective(train, arguments, raw);
  add_tuning(train, arguments.options.tuning);
  add_training(train, arguments, raw);

  CLI::App& plan = add_command(app, "plan", "Show what training would do, or all that blocks it",
                               "model.onnx --loss cross-entropy --batch-size 64");
  add_model_and_data(plan, arguments);
  plan.add_flag("--json", arguments.json, "Print one JSON object");
  plan.add_option("--out", "Accepted, as --log is, so that train's options can be reused; nothing is written")
      ->type_name("FILE");
  add_objective(plan, arguments, raw);
  add_tuning(plan, arguments.options.tuning);
  add_training(plan, arguments, raw);

  CLI::App& eval = add_command(app, "eval", "Print a model's loss, and its accuracy where there are classes",
                               "trained.onnx --data test.npz --loss cross-entropy");
  add_model_and_data(eval, arguments);
  eval.add_flag("--json", arguments.json, "Print one JSON object");
  add_objective(eval, arguments, raw);

  CLI::App& run =
      add_command(app, "run", "Run a model as ONNX defines it", "model.onnx --data image=photos.npy --out outputs.npz");
  add_model_and_data(run, arguments);
  run.add_option("--out", arguments.out, "The .npz file to write the outputs to")->required()->type_name("FILE");

  CLI::App& grad = add_command(app, "grad", "Write the gradients of one batch",
                               "model.onnx --data batch.npz --loss mse --out gradients.npz");
  add_model_and_data(grad, arguments);
  grad.add_option("--out", arguments.out,
                  "An .npz file for the gradients, or an .onnx file for a model that computes them")
      ->required()
      ->type_name("FILE");
  add_repeated(grad, "--wrt", arguments.wrt, "GLOB", "Parameters or inputs; by default the trainable parameters");
  add_objective(grad, arguments, raw);
  add_tuning(grad, arguments.options.tuning);

  CLI::App& opt =
      add_command(app, "opt", "Run passes on the IR's text form", "dump/000-import.ir --passes simplify,cse");
  opt.add_option("file", arguments.file, "A graph as text")->required();
  opt.add_option("--passes", arguments.passes, "The passes, in order")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("A,B");
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  Raw raw;
  CLI::App app("gradloom trains ONNX models.", "gradloom");
  app.set_version_flag("--version", std::string("gradloom ") + version());
  app.require_subcommand(1);
  add_commands(app, arguments, raw);
  try {
    app.parse(argc, argv);
    for (const std::string& loss : raw.losses) {
      arguments.options.objective.losses.push_back(parse_loss(loss, raw.shared));
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongCall;
  }
  arguments.command = app.get_subcommands().front()->get_name();
  if (!raw.betas.empty()) {
    arguments.options.optimizer.beta1 = raw.betas[0];
    arguments.options.optimizer.beta2 = raw.betas[1];
  }
  return arguments;
}

}  // namespace gradloom::cli
