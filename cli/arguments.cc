#include "arguments.h"

#include "gradloom/gradloom.h"
#include "help.h"
#include "parser.h"

namespace gradloom::cli {
namespace {

// Shows an option as it is typed, without the parser's own notation for choices, negations and exclusions.
class HelpFormatter final : public CLI::Formatter {
 public:
  HelpFormatter() {
    enable_footer_formatting(false);
    enable_default_flag_values(false);
    long_option_alignment_ratio(0.2F);
    column_width(34);
    right_column_width(84);
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_expected_max() == 0) return "";
    const std::string kind = option->get_type_name();
    if (option->get_expected_min() == 0) return " [" + kind + "]";
    std::string text = option->get_positional() ? "" : " " + kind.substr(kind.find(':') + 1);
    if (!option->get_default_str().empty()) text += " (" + option->get_default_str() + ")";
    return option->get_required() ? text + " (required)" : text;
  }
};

void add_model_and_data(CLI::App& app, Arguments& arguments) {
  RunOptions& run = arguments.options.run;
  app.add_option("model", arguments.file, "The ONNX file")->required();
  add_data(app, arguments.data);
  app.add_option("--batch-size", run.batch_size, "Samples at a time")->check(CLI::PositiveNumber.description(""));
  const auto add_axis = [&run](const std::string& text) {
    const auto [name, axis] = parse_sample_axis(text);
    run.sample_axes[name] = axis;
  };
  app.add_option_function<std::string>(
         "--sample-axis", add_axis,
         "The axis that counts an array's samples, or none for one that every batch gets whole. It repeats")
      ->trigger_on_parse()
      ->type_name("NAME=K");
  app.add_option("--seed", run.seed, "For shuffling, dropout and --reinit")->capture_default_str();
  app.add_option("--threads", run.threads, "By default, the cores that the process may use")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--device", run.device, "cpu, cuda or cuda:N")->capture_default_str()->type_name("NAME");
  app.add_flag("--tf32", run.tf32, "Let a GPU round the factors of fp32 products to TF32");
  app.add_option("--dump", run.dump_folder, "Write the IR after each pass to this folder")
      ->type_name("DIR")
      ->group("Debugging");
  add_repeated(app, "--disable-pass", run.disabled_passes, "NAME", "Leave out a pass")->group("Debugging");
}

void add_precision_and_memory(CLI::App& app, RunOptions& run) {
  app.option_defaults()->group("Precision and memory");
  const auto set_precision = [&run](const std::string& word) { run.precision = parse_precision(word); };
  app.add_option_function<std::string>("--precision", set_precision, "Of products and of the activations that are kept")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}));
  const auto set_scale = [&run](const std::string& word) {
    run.loss_scale = LossScale{.is_automatic = word == "auto"};
    if (word != "auto" && !CLI::detail::lexical_cast(word, run.loss_scale->initial)) {
      throw CLI::ValidationError("--loss-scale", "expected a number or auto, found '" + word + "'");
    }
  };
  app.add_option_function<std::string>("--loss-scale", set_scale, "A number, or auto, which is the default with fp16");
  const std::map<std::string, double> units = {{"b", 1},        {"k", 1e3},      {"m", 1e6},      {"g", 1e9},
                                               {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12},
                                               {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const auto set_budget = [&run](double bytes) {
    run.memory_budget = bytes > 0 ? std::llround(std::min(bytes, 0x1p62)) : 0;
  };
  app.add_option_function<double>("--memory-budget", set_budget,
                                  "Such as 600MiB: recompute or split the batch to stay within it")
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->type_name("SIZE");
}

void add_validation(CLI::App& app, Validation& validation) {
  app.option_defaults()->group("Early stopping");
  app.add_option("--validate-every", validation.every, "By default, after each epoch")->type_name("STEPS");
  app.add_option("--patience", validation.patience, "Stop after this many validations without a new lowest loss");
  app.add_flag("--keep-best", validation.keep_best, "Write the weights that had the lowest validation loss");
}

void add_checkpoints(CLI::App& app, Checkpoints& checkpoints) {
  app.option_defaults()->group("Checkpoints");
  app.add_option("--checkpoint", checkpoints.folder, "Save the run here: now and then, at the end, and on Ctrl-C")
      ->type_name("DIR");
  app.add_option("--checkpoint-every", checkpoints.every, "By default, about once a minute")->type_name("STEPS");
  app.add_option("--checkpoint-keep", checkpoints.keep, "How many of the newest to keep")->capture_default_str();
  app.add_flag("--resume", checkpoints.resume, "Go on from the newest checkpoint, or start afresh if there is none");
}

void add_parallel(CLI::App& app, Arguments& arguments) {
  Parallel& parallel = arguments.options.parallel;
  app.option_defaults()->group("Several ranks");
  const auto set_layout = [&](const std::string& text) {
    parse_layout(text, parallel);
    arguments.has_layout = true;
  };
  app.add_option_function<std::string>("--parallel", set_layout,
                                       "Such as data=2,tensor=2,pipeline=2: mpirun's ranks, or else threads")
      ->type_name("LAYOUT");
  app.add_option("--zero", parallel.zero,
                 "Divide among the data ranks: 1 the optimizer's state, 2 gradients too, 3 weights too");
  add_repeated(app, "--split", parallel.splits, "GLOB=AXIS",
               "How the tensor ranks must split these parameters; the axis may be none");
  add_repeated(app, "--stage-start", parallel.stage_starts, "GLOB",
               "Begin the next stage at the first layer that matches");
  app.add_option("--pipeline-schedule", parallel.schedule, "1f1b or gpipe")->capture_default_str()->type_name("NAME");
  app.add_option("--in-flight", parallel.in_flight, "The most micro-batches whose activations a stage may hold");
  app.add_option("--timeout", parallel.timeout, "End the run when a rank keeps the others waiting this long")
      ->capture_default_str()
      ->type_name("SECONDS");
  const auto set_speed = [&parallel](double gigabits) { parallel.link_speed = gigabits * 1e9 / 8; };
  app.add_option_function<double>("--link-speed", set_speed,
                                  "For plan's forecast; by default that of ranks on one host")
      ->type_name("GBIT/S");
}

void add_training(CLI::App& app, Arguments& arguments) {
  TrainOptions& options = arguments.options;
  add_optimizer(app, options.optimizer);
  add_precision_and_memory(app, options.run);
  app.option_defaults()->group("The run");
  app.add_option("--epochs", options.epochs, "Passes over the data")->capture_default_str();
  app.add_option("--steps", options.steps, "Updates, going round the data as often as needed")->excludes("--epochs");
  app.add_option("--micro-batches", options.micro_batches, "Compute each batch in this many parts");
  app.add_flag("!--no-shuffle", options.shuffle, "Take the samples in order");
  app.add_flag("--drop-last", options.drop_last, "Leave out an epoch's last batch if it is short");
  add_training_data(app, arguments.data);
  add_validation(app, options.validation);
  add_checkpoints(app, options.checkpoints);
  add_parallel(app, arguments);
  app.option_defaults()->group("Watching");
  app.add_option("--log", arguments.log, "Write a line of JSON for each step")->type_name("FILE");
  app.add_option("--tensorboard", arguments.tensorboard, "Write curves for TensorBoard")->type_name("DIR");
  app.add_flag("--find-nan", options.find_nan, "Run slowly, to name the node that a NaN or an infinity comes from");
  app.add_option("--trace", options.trace_file, "Write a timeline of the kernels, for Perfetto")->type_name("FILE");
  app.add_flag("--profile", arguments.profile, "Print where the time went");
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help)->footer(examples_for(name));
  command.add_option("--config", "Options from a TOML file, which the command line overrides")->type_name("FILE");
  return command;
}

void add_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& train = add_command(app, "train", "Train a model, and write it with its new weights");
  add_model_and_data(train, arguments);
  train.add_option("--out", arguments.out, "Where to write the trained model")->required()->type_name("FILE");
  add_objective(train, arguments.learning, arguments.options.objective);
  add_tuning(train, arguments.learning, arguments.options.tuning);
  add_training(train, arguments);

  CLI::App& plan = add_command(app, "plan", "Show what training would do, or all that blocks it");
  add_model_and_data(plan, arguments);
  plan.add_flag("--json", arguments.json, "Print one JSON object");
  plan.add_option("--html", arguments.html, "Write a page that shows memory, layers and parameters")->type_name("FILE");
  plan.add_option("--emit", arguments.emit, "Write the whole step as a standard ONNX model")->type_name("FILE");
  plan.add_option("--out", "Accepted, as --log is, so that train's options can be reused; nothing is written")
      ->type_name("FILE");
  add_objective(plan, arguments.learning, arguments.options.objective);
  add_tuning(plan, arguments.learning, arguments.options.tuning);
  add_training(plan, arguments);

  CLI::App& eval = add_command(app, "eval", "Print a model's loss, and its accuracy where there are classes");
  add_model_and_data(eval, arguments);
  eval.add_flag("--json", arguments.json, "Print one JSON object");
  add_objective(eval, arguments.learning, arguments.options.objective);
  add_precision_and_memory(eval, arguments.options.run);

  CLI::App& run = add_command(app, "run", "Run a model as ONNX defines it");
  add_model_and_data(run, arguments);
  run.add_option("--out", arguments.out, "The .npz file to write the outputs to")->required()->type_name("FILE");

  CLI::App& grad = add_command(app, "grad", "Write the gradients of one batch");
  add_model_and_data(grad, arguments);
  grad.add_option("--out", arguments.out,
                  "An .npz file for the gradients, or an .onnx file for a model that computes them")
      ->required()
      ->type_name("FILE");
  add_repeated(grad, "--wrt", arguments.wrt, "GLOB", "Parameters or inputs; by default the trainable parameters");
  add_objective(grad, arguments.learning, arguments.options.objective);
  add_tuning(grad, arguments.learning, arguments.options.tuning);
  add_precision_and_memory(grad, arguments.options.run);

  CLI::App& exporter = add_command(app, "export", "Write a checkpoint as an ONNX model");
  exporter.add_option("model", arguments.file, "The ONNX file that the run started from")->required();
  exporter.add_option("--checkpoint", arguments.options.checkpoints.folder, "A checkpoint, or a folder for its newest")
      ->required()
      ->type_name("PATH");
  exporter.add_option("--out", arguments.out, "Where to write the model")->required()->type_name("FILE");
  exporter.add_option("--save-adapter", arguments.learning.save_adapter, "Also write the LoRA factors alone")
      ->type_name("FILE");

  CLI::App& extract = add_command(app, "extract", "Write the forward part of an emitted training graph");
  extract.add_option("model", arguments.file, "What `plan --emit` wrote")->required();
  extract.add_option("--out", arguments.out, "Where to write the forward model")->required()->type_name("FILE");
  extract.add_flag("--keep-loss", arguments.keep_loss, "Keep the loss as an output, and its targets as inputs");

  CLI::App& opt = add_command(app, "opt", "Run passes on the IR's text form");
  opt.add_option("file", arguments.file, "A graph as text")->required();
  opt.add_option("--passes", arguments.passes, "The passes, in order")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("A,B");
}

}  // namespace

void describe_program(CLI::App& app, Arguments& arguments) {
  app.name("gradloom")->description("gradloom trains ONNX models.")->footer(examples_for(""));
  app.set_version_flag("--version", std::string("gradloom ") + version());
  app.require_subcommand(1);
  app.formatter(std::make_shared<HelpFormatter>());
  add_commands(app, arguments);
}

}  // namespace gradloom::cli
