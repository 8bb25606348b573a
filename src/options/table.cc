// Every option. To add one, give it a row here, use its field, and run `./dev generate`.
#include "base/error.h"
#include "base/lists.h"
#include "options/row.h"

namespace gradloom::options {
namespace {

using enum Resume;

// Each of these takes what those before it do.
constexpr std::uint32_t kLoopCommands = kTrainCommand | kPlanCommand;
constexpr std::uint32_t kLooping = kLoopCommands | kTrainCall;
constexpr std::uint32_t kStepping = kLooping | kTrainerCall | kCompileCommand;
constexpr std::uint32_t kDifferentiating = kStepping | kGradCommand | kGradientsCall;
constexpr std::uint32_t kScoring = kDifferentiating | kEvalCommand | kEvaluateCall;
constexpr std::uint32_t kBatching = kScoring | kRunCommand | kPredictCall;
constexpr std::uint32_t kGenerating = kGenerateCommand | kGenerateCall;
constexpr std::uint32_t kRunning = kBatching | kExecutorCall | kGenerating;

constexpr std::uint32_t kDataCommands = kLoopCommands | kCompileCommand | kEvalCommand | kRunCommand | kGradCommand;
constexpr std::uint32_t kReading = kDataCommands | kDatasetCall;

// Rows under one title, with the `uses` and the `resume` of those that do not set their own.
struct Section {
  const char* title;
  std::uint32_t uses;
  Resume resume;
  std::vector<Row> rows;
};

// The choice's position picks the value.
template <class T>
Row one_of(const char* name, const char* choices, std::optional<T>& field, const std::vector<T>& values,
           const char* help) {
  return {name, choices, [=, &field](const Strings& word) { field = values[parse_choice(word[0], choices)]; }, help};
}

Section files(Request& r) {
  return {
      "Files",
      kDataCommands,
      kMayChange,
      {
          {"data", "[NAME=]FILE", &r.sources,
           "The samples: named arrays (.npz, .safetensors), a table (.csv, .parquet), text (.jsonl, .txt) or a folder "
           "of images. With a "
           "name, one array (.npy, IDX, .pb) or folder for that input, or for `target`.",
           Traits{.uses = kDataCommands | kTokenizeCommand, .resume = kEffect}},
          {"val", "[NAME=]FILE", &r.validation, "Validation data, in any form that --data or --tokens takes.",
           Traits{.uses = kLoopCommands}},
          {"val-split", "FRACTION", &r.validation_split,
           "Holds out this share of the data for validation. The seed draws it.",
           Traits{.uses = kLoopCommands, .resume = kEffect, .excludes = {"val"}}},
          {"out", "FILE", &r.out,
           "Where the result goes: a model, or from `run` and `grad` named arrays. `run` also writes a table (.csv, "
           ".parquet), and `grad` a model that computes the gradients (.onnx). `plan` ignores it.",
           Traits{.uses = kLoopCommands | kCompileCommand | kRunCommand | kGradCommand | kExportCommand |
                          kExtractCommand | kTokenizeCommand}},
          {"json", "", &r.json, "Prints the result as one JSON object.",
           Traits{.uses = kPlanCommand | kEvalCommand | kGenerateCommand}},
          {"html", "FILE", &r.html, "Writes the plan as a page that shows memory, layers and parameters.",
           Traits{.uses = kPlanCommand}},
          {"emit", "FILE", &r.emit, "Writes the whole training step as a standard ONNX model.",
           Traits{.uses = kPlanCommand}},
          {"wrt", "GLOB", &r.wrt, "Differentiates by these parameters or inputs, instead of the trainable parameters.",
           Traits{.uses = kGradCommand}},
          {"keep-loss", "", &r.keep_loss, "Keeps the loss as an output, and its targets as inputs.",
           Traits{.uses = kExtractCommand}},
          {"passes", "A,B", &r.passes, "The passes to run, in order.", Traits{.uses = kOptCommand, .is_list = true}},
      }};
}

Section tables(DataOptions& data) {
  TableOptions& t = data.table;
  return {
      "Classes and tables",
      kReading | kTokenizeCommand,
      kEffect,
      {
          {"classes", "NAME,...", &data.classes,
           "The classes' names, in the order of the model's outputs. By default they are the model's own, or else the "
           "data's, sorted.",
           Traits{.uses = kReading, .is_list = true}},
          {"new-classes", "", &data.new_classes, "Takes the data's classes and not the model's, as a new head needs.",
           Traits{.uses = kDatasetCall}},
          {"target", "COLUMN,...", &t.targets, "The columns to predict. A column of text holds class names.",
           Traits{.uses = kReading, .is_list = true}},
          {"columns", "COLUMN,...", &t.columns,
           "The features, in order. By default they are those that the model remembers, or else all the other columns.",
           Traits{.uses = kReading, .is_list = true}},
          {"drop", "COLUMN,...", &t.dropped, "Columns that are no features, such as an id.",
           Traits{.is_list = true, .alias = "drop-columns"}},
          one_of("separator", "comma|semicolon|tab|bar|space", t.separator, {',', ';', '\t', '|', ' '},
                 "What separates a CSV file's cells, where the file leaves doubt."),
          one_of("decimal", "point|comma", t.decimal_mark, {'.', ','},
                 "The decimal mark, where the table leaves doubt. The other mark may then group thousands."),
          {"header", "", &t.header,
           "Says whether a CSV file's first row names the columns, where the file leaves doubt."},
          {"quotes", "", &t.quotes,
           "Says whether double quotes enclose a CSV file's cells, or are ordinary characters."},
      }};
}

Section images(Request& r) {
  ImageOptions& i = r.data.images;
  Augmentation& a = r.data.augmentation;
  const auto normalize = [&i](const Strings& word) {
    const bool is_imagenet = parse_choice(word[0], "imagenet|none") == 0;
    i.mean = is_imagenet ? std::vector{0.485, 0.456, 0.406} : std::vector{0.0};
    i.deviation = is_imagenet ? std::vector{0.229, 0.224, 0.225} : std::vector{1.0};
  };
  constexpr std::uint32_t kAugmenting = kLoopCommands | kDatasetCall;
  return {"Images",
          kReading,
          kEffect,
          {
              {"image-size", "H[,W]", &i.size, "The height and the width, where the model's input leaves them open.",
               Traits{.is_positive = true}},
              {"image-channels", "N", &i.channels,
               "1 for grey or 3 for colour, where the model's input leaves that open.", Traits{.is_positive = true}},
              {"image-layout", "nchw|nhwc", &i.channels_last,
               "Whether the channels come first or last, where the model's input leaves that open."},
              {"image-bits", "N", &i.bits, "How many bits are in use in images of more than 8, such as 12.",
               Traits{.is_positive = true}},
              {"resize", "N", &i.resize,
               "Resizes the shorter side to this length before the centre is cut out, such as 256 for a crop of 224.",
               Traits{.is_positive = true}},
              {"stretch", "", &i.stretch, "Resizes the whole image to the model's size, whatever its proportions."},
              {"resample", "nearest|box|bilinear|hamming|bicubic|lanczos", &i.resample,
               "The filter for resizing. Unless the model describes another, it is bilinear."},
              {"normalize", "imagenet|none", normalize, "Sets --mean and --std to ImageNet's, or to 0 and 1.",
               Traits{.excludes = {"mean", "std"}}},
              {"mean", "R,G,B", &i.mean, "Is subtracted from the pixels, which run from 0 to 1."},
              {"std", "R,G,B", &i.deviation, "Divides the pixels, after the mean is subtracted.",
               Traits{.is_positive = true}},
              {"pixel-max", "X", &i.white,
               "The value of white before --mean and --std apply, such as 255. By default it is 1.",
               Traits{.is_positive = true}},
              {"bgr", "", &i.bgr, "Gives the model its channels as blue, green, red."},
              {"random-crop", "", &r.crops_randomly, "Crops each training image at a random place and scale.",
               Traits{.uses = kAugmenting}},
              {"crop-scale", "X", &a.crop_scale,
               "The least share of the usual crop's area that --random-crop takes. By default it is 0.5.",
               Traits{.uses = kAugmenting, .needs = "random-crop"}},
              {"random-flip", "", &a.flip, "Mirrors half of the training images, left to right.",
               Traits{.uses = kAugmenting, .alias = "flip"}},
          }};
}

Section tokens(Request& r) {
  using enum DType;
  TextOptions& text = r.data.text;
  constexpr std::uint32_t kTokenizing = kReading | kTokenizeCommand;
  return {"Text and tokens",
          kReading,
          kEffect,
          {
              {"tokenizer", "PATH", &text.tokenizer,
               "A tokenizer.json, or its folder. By default it is looked for beside the model, and then one folder up.",
               Traits{.uses = kReading | kGenerating}},
              {"text", "COLUMN,...", &text.columns,
               "The column that holds each sample's text, or the two that hold a pair.",
               Traits{.uses = kTokenizing, .is_list = true}},
              {"pooling", "mean|first", &text.pooling,
               "How a bare encoder's tokens become one vector. By default it is what 1_Pooling/config.json beside the "
               "tokenizer says, and otherwise mean."},
              {"tokens", "FILE", &r.tokens,
               "Token ids (.npy, or raw), each of which the model learns to predict from those before it.",
               Traits{.uses = kDataCommands}},
              {"sequence-length", "N", &r.data.tokens.sequence_length,
               "The tokens of one sample, and for text the most. By default it is the length that the model's input "
               "fixes, or the limit that the tokenizer's files give.",
               Traits{.uses = kTokenizing, .is_positive = true}},
              one_of("token-type", "uint8|uint16|uint32|int16|int32|int64", r.data.tokens.raw_type,
                     {kU8, kU16, kU32, kI16, kI32, kI64}, "The type of the ids in a raw file."),
          }};
}

Section generating(Request& r) {
  GenerateOptions& g = r.generation;
  return {
      "Generating",
      kGenerating,
      kMayChange,
      {
          {"prompt", "TEXT", &r.prompt, "The text to continue.", Traits{.uses = kGenerateCommand}},
          {"chat", "", &g.chat, "Makes the prompt a user's turn in the tokenizer's chat template."},
          {"system", "TEXT", &g.system, "A system message to put before that turn."},
          {"max-tokens", "N", &g.sampling.max_tokens, "Stops after this many new tokens.", Traits{.is_positive = true}},
          {"temperature", "X", &g.sampling.temperature,
           "Divides the logits before a token is drawn. By default it is 0, which takes the likeliest token."},
          {"top-k", "N", &g.sampling.top_k, "Draws only from this many of the likeliest tokens.",
           Traits{.is_positive = true}},
          {"top-p", "X", &g.sampling.top_p,
           "Draws only from the fewest tokens that together have this much probability."},
      }};
}

Section losses(Request& r) {
  Loss& l = r.loss;
  const auto add_loss = [&r](const Strings& items) { r.losses.push_back(items); };
  const Traits of_each = {.uses = kScoring | kLossItem, .needs = "loss"};
  return {
      "Loss",
      kScoring,
      kEffect,
      {
          {"loss", "KIND", add_loss,
           "cross-entropy, nll, mse, l1, huber, cosine, bce, dice, model, dot, dpo or contrastive. Text implies its "
           "own. For several heads, repeat it with "
           "options of its own, as in mse,output=NAME,target=NAME,weight=0.5.",
           Traits{.uses = kScoring | kDatasetCall | kTokenizeCommand, .is_list = true, .repeats = true}},
          {"output", "NAME", &l.output, "The tensor that the loss reads. By default it is the model's first output.",
           of_each},
          {"target", "NAME", &l.target, "The array that this loss compares the output with.",
           Traits{.uses = kLossItem}},
          {"weight", "X", &l.weight, "The factor on this loss.", Traits{.uses = kLossItem}},
          {"ignore-index", "N", &l.ignore_index, "The label that counts for nothing.", of_each},
          {"label-smoothing", "X", &l.label_smoothing,
           "For cross-entropy: spreads this share of each label over all the classes.", of_each},
          {"class-weights", "A,B", &l.class_weights, "For cross-entropy and nll: a weight for each class.", of_each},
          {"class-axis", "K", &l.class_axis,
           "The output's axis that counts the classes, where neither the target nor the graph shows it.", of_each},
          {"scores", "logits|probabilities", &l.reads_probabilities,
           "What the output holds, where the graph does not show it.", of_each},
          {"padding-mask", "NAME", &l.padding_mask,
           "The array that is 0 where a position does not count, or none. By default it is the model's own mask.",
           of_each},
          {"shift-labels", "", &l.shift_labels,
           "Has each position predict the next one's label. By default it does if the labels repeat a causal model's "
           "input.",
           of_each},
          {"beta", "X", &l.beta, "For dpo: the factor on the gain over the reference. By default it is 0.1.", of_each},
          {"scale", "X", &l.scale, "For contrastive: the factor on the cosines. By default it is 20.", of_each},
          {"loss-model", "FILE", &r.loss_model,
           "An ONNX graph that computes one more term. Its inputs are named after the model's tensors and the data's "
           "arrays."},
          {"top-k", "N", &r.options.objective.top_k,
           "Also measures how often the label is among this many highest scores.",
           Traits{.resume = kMayChange, .is_positive = true}},
      }};
}

Section tuning(Request& r) {
  Tuning& t = r.options.tuning;
  const auto add_tie = [&t](const Strings& names) {
    require(names.size() == 2 && !names[0].empty() && !names[1].empty(), "two names, as A,B");
    t.tie.emplace_back(names[0], names[1]);
  };
  return {
      "What is trained",
      kDifferentiating,
      kStored,
      {
          {"freeze", "GLOB", &t.freeze, "Stops the matching parameters from training, whatever the other options say."},
          {"unfreeze", "GLOB", &t.unfreeze,
           "Trains these too: parameters that the source or --lora froze, constants, or tensors in doubt."},
          {"trainable", "GLOB", &t.trainable, "Trains only the matching parameters."},
          {"reinit", "GLOB", &t.reinit,
           "Starts the matching parameters afresh from the seed, as PyTorch's layers would."},
          {"new-head", "N", &t.new_head,
           "Replaces the last layer by a fresh one for N classes. Without N, the data gives their number.",
           Traits{.implied = "0"}},
          {"lora", "RANK", &t.lora.rank, "Freezes the model, and trains LoRA factors of this rank beside its weights.",
           Traits{.is_positive = true}},
          {"lora-alpha", "X", &t.lora.alpha,
           "Scales the factors' product by alpha / rank. By default alpha is the rank."},
          {"lora-target", "GLOB", &t.lora.targets, "Adapts only the matching weights.",
           Traits{.alias = "lora-targets"}},
          {"adapter", "PATH", &r.adapter, "LoRA factors to start from: a folder in PEFT's format, or one file.",
           Traits{.uses = kDifferentiating | kGenerating, .resume = kEffect}},
          {"save-adapter", "PATH", &r.save_adapter,
           "Also writes what LoRA trained: a folder that PEFT loads, or one .safetensors or .npz file.",
           Traits{.uses = kLoopCommands | kExportCommand, .resume = kMayChange}},
          {"tie", "A,B", add_tie, "Trains two tensors as one weight, which starts with A's values.",
           Traits{.resume = kEffect, .is_list = true, .repeats = true}},
          {"untie", "GLOB", &t.untie, "Gives each use of the matching tensors a weight of its own."},
          {"keep-merged", "", &t.keep_merged, "Leaves as one weight the equal parameters that an exporter merged."},
          {"stop-gradient", "NAME", &t.stop_gradient, "Lets no gradient back through this tensor."},
          {"batch-norm", "as-exported|train|frozen|auto", &t.batch_norm,
           "Whether BatchNorm uses the batch's statistics. With auto, a layer does if its scale trains.",
           Traits{.uses = kDifferentiating | kExecutorCall}},
          {"dropout", "as-exported|on|off|auto", &t.dropout,
           "Whether Dropout drops in training. With auto, it does while any parameter trains.",
           Traits{.uses = kDifferentiating | kExecutorCall}},
      }};
}

Section optimizer(Request& r) {
  Optimizer& o = r.options.optimizer;
  const auto set_betas = [&o](const Strings& betas) {
    require(betas.size() == 2, "two numbers, as 0.9,0.999");
    o.beta1 = parse_real(betas[0]);
    o.beta2 = parse_real(betas[1]);
  };
  const auto add_group = [&o](const Strings& items) {
    Request own(kGroupItem);
    own.group.pattern = items[0];
    set_items(own, sublist(items, 1));
    o.groups.push_back(own.group);
  };
  return {
      "Optimizer",
      kStepping,
      kStored,
      {
          {"optimizer", "NAME", &o.kind, "adamw, adam, sgd, rmsprop, adagrad, lamb or muon."},
          {"lr", "X", &o.learning_rate, "The learning rate."},
          {"schedule", "NAME", &o.schedule,
           "How the rate changes: constant, linear or cosine, which fall to 0, or step."},
          {"warmup", "STEPS", &o.warmup, "First raises the rate from 0 over this many steps."},
          {"step-size", "STEPS", &o.step_size,
           "For the step schedule: how often the rate falls. By default it is a third of the run."},
          {"gamma", "X", &o.gamma, "For the step schedule: the factor by which the rate falls. By default it is 0.1."},
          {"momentum", "X", &o.momentum, "By default it is 0 for sgd and rmsprop, and 0.95 for muon."},
          {"nesterov", "", &o.nesterov, "Uses Nesterov's momentum. By default sgd does not, and muon does."},
          {"betas", "A,B", set_betas, "For adamw, adam and lamb. By default they are 0.9,0.999.",
           Traits{.resume = kEffect, .is_list = true}},
          {"alpha", "X", &o.alpha, "For rmsprop: the smoothing constant. By default it is 0.99."},
          {"centered", "", &o.centered,
           "For rmsprop: divides by the gradient's deviation, and not its root mean square."},
          {"eps", "X", &o.epsilon, "By default it is 1e-8, but 1e-10 for adagrad, 1e-6 for lamb and 1e-7 for muon."},
          {"weight-decay", "X", &o.weight_decay,
           "By default it is 0.01 for adamw and lamb, 0.1 for muon, and 0 for the others."},
          {"clip-norm", "X", &o.clip_norm,
           "Scales the gradients down until their norm, taken together, is at most this."},
          {"ema", "DECAY", &o.average_decay,
           "Validates and writes a moving average of the weights, with a decay such as 0.999."},
          {"group", "GLOB,...", add_group,
           "Gives the matching parameters settings of their own, as in 'head.*,lr=0.01,weight-decay=0'.",
           Traits{.resume = kEffect, .is_list = true, .repeats = true}},
          {"lr", "X", &r.group.learning_rate, "This group's learning rate.",
           Traits{.uses = kGroupItem, .resume = kEffect}},
          {"weight-decay", "X", &r.group.weight_decay, "This group's weight decay.",
           Traits{.uses = kGroupItem, .resume = kEffect}},
      }};
}

Section batches(Request& r) {
  TrainOptions& o = r.options;
  const auto add_axis = [&o](const Strings& text) {
    const auto [name, axis] = parse_sample_axis(text[0]);
    o.run.sample_axes[name] = axis;
  };
  return {
      "Batches and the run's length",
      kLooping,
      kEffect,
      {
          {"batch-size", "N", &o.run.batch_size,
           "The samples of one update. By default it is the file's batch size if that is fixed, and otherwise 32. "
           "Without it, `run` and `grad` take the arrays whole.",
           Traits{.uses = kBatching & ~kCompileCommand, .is_positive = true}},
          {"batch-size", "N,...", &r.batch_sizes,
           "The sizes of batch that a saved step can train on. It uses the first unless it is told otherwise.",
           Traits{.uses = kCompileCommand, .is_positive = true}},
          {"sample-axis", "NAME=K", add_axis,
           "The axis that counts an array's samples, where the graph does not show it. With NAME=none, every batch "
           "gets the whole array.",
           Traits{.uses = kBatching, .repeats = true, .alias = "sample-axes"}},
          {"micro-batches", "N", &o.micro_batches, "Computes each batch in this many parts, which takes less memory.",
           Traits{.uses = kStepping, .resume = kMayChange}},
          {"epochs", "N", &o.epochs, "How many times to go through the data.",
           Traits{.uses = kLooping | kCompileCommand, .resume = kMayChange, .excludes = {"steps"}}},
          {"steps", "N", &o.steps, "How many updates to make, going round the data as often as that needs.",
           Traits{.uses = kStepping, .resume = kMayChange}},
          {"shuffle", "", &o.shuffle, "Takes the samples in a new order in each epoch.",
           Traits{.uses = kLooping | kCompileCommand}},
          {"drop-last", "", &o.drop_last, "Leaves out an epoch's last batch if it is short.",
           Traits{.uses = kLooping | kCompileCommand, .resume = kStored}},
          {"seed", "N", &o.run.seed,
           "Decides the shuffling, the augmentation, dropout, fresh weights and drawn tokens.",
           Traits{.uses = kRunning | kDatasetCall, .resume = kStored}},
          {"validate-every", "STEPS", &o.validation.every, "How often to validate. By default it is after each epoch.",
           Traits{.resume = kMayChange}},
          {"patience", "N", &o.validation.patience,
           "Stops after this many validations in a row without a new lowest loss.", Traits{.resume = kMayChange}},
          {"keep-best", "", &o.validation.keep_best,
           "Writes the weights that had the lowest validation loss, and not the last.", Traits{.resume = kStored}},
      }};
}

Section machine(RunOptions& o) {
  const auto set_scale = [&o](const Strings& word) {
    o.loss_scale = word[0] == "auto" ? LossScale() : LossScale{parse_real(word[0]), false};
  };
  const auto set_budget = [&o](const Strings& size) { o.memory_budget = parse_size(size[0]); };
  return {"Device, precision and memory",
          kRunning,
          kMayChange,
          {
              {"device", "NAME", &o.device, "cpu, cuda or cuda:N."},
              {"threads", "N", &o.threads, "By default there is one for each core that the process may use.",
               Traits{.is_positive = true}},
              {"tf32", "", &o.tf32, "Lets a GPU round the factors of fp32 products to TF32."},
              {"autotune", "", &o.autotune,
               "Lets a GPU choose its libraries' kernels by timing them once. A checkpoint keeps the choices."},
              {"precision", "fp32|bf16|fp16", &o.precision,
               "The type of products' operands, and of the activations that are kept. Weights stay fp32.",
               Traits{.uses = kRunning & ~kRunCommand, .resume = kStored}},
              {"loss-scale", "X", set_scale,
               "The factor that keeps 16-bit gradients from underflowing: a number, or auto, which is the default with "
               "fp16.",
               Traits{.uses = kDifferentiating | kEvalCommand, .resume = kEffect}},
              {"memory-budget", "SIZE", set_budget,
               "Recomputes activations, or splits the batch, to stay within a size such as 600MiB.",
               Traits{.uses = kBatching & ~kRunCommand}},
          }};
}

Section checkpoints(Checkpoints& c) {
  return {
      "Checkpoints",
      kLooping,
      kMayChange,
      {
          {"checkpoint", "DIR", &c.folder,
           "Saves the run in this folder: now and then, at its end, and on a signal. `export` reads the folder's "
           "newest checkpoint, or one that is named.",
           Traits{.uses = kLooping | kExportCommand | kDatasetCall}},
          {"checkpoint-every", "STEPS", &c.every, "How often to save. By default it is about once a minute."},
          {"checkpoint-keep", "N", &c.keep, "How many of the newest checkpoints stay.", Traits{.needs = "checkpoint"}},
          {"resume", "", &c.resume, "Goes on from the newest checkpoint, or starts afresh if there is none yet.",
           Traits{.uses = kLooping | kDatasetCall}},
      }};
}

Section ranks(Parallel& p) {
  const auto set_layout = [&p](const Strings& text) { parse_layout(text[0], p); };
  const auto set_speed = [&p](const Strings& gigabits) { p.link_speed = parse_real(gigabits[0]) * 1e9 / 8; };
  return {
      "Several ranks",
      kLooping,
      kMayChange,
      {
          {"parallel", "LAYOUT", set_layout,
           "How the ranks share the work, such as data=2,tensor=2,pipeline=2. They are mpirun's processes, or else "
           "threads."},
          {"zero", "N", &p.zero,
           "What the data ranks divide among them: 1 the optimizer's state, 2 the gradients too, 3 the weights too."},
          {"split", "GLOB=AXIS", &p.splits,
           "The axis along which the tensor ranks must split the matching parameters, or none."},
          {"stage-start", "GLOB", &p.stage_starts, "Begins the pipeline's next stage at the first layer that matches."},
          {"pipeline-schedule", "NAME", &p.schedule, "1f1b or gpipe.", Traits{.needs = "parallel"}},
          {"in-flight", "N", &p.in_flight, "The most micro-batches whose activations a stage may hold.",
           Traits{.needs = "parallel"}},
          {"timeout", "SECONDS", &p.timeout, "Ends the run when one rank keeps the others waiting this long."},
          {"link-speed", "GBIT/S", set_speed,
           "The network's speed, for a plan's forecast. By default it is that of ranks on one host."},
      }};
}

Section watching(Request& r) {
  return {
      "Watching and debugging",
      kLooping,
      kMayChange,
      {
          {"log", "FILE", &r.log, "Writes a line of JSON for each step.", Traits{.uses = kLoopCommands}},
          {"tensorboard", "DIR", &r.tensorboard, "Writes curves for TensorBoard.", Traits{.uses = kLoopCommands}},
          {"profile", "", &r.profile, "Prints where the time went, by kernel and by layer.",
           Traits{.uses = kLoopCommands}},
          {"trace", "FILE", &r.options.trace_file, "Writes a timeline of the kernels, which Perfetto opens."},
          {"find-nan", "", &r.options.find_nan, "Runs slowly, to name the node that a NaN or an infinity comes from."},
          {"dump", "DIR", &r.options.run.dump_folder, "Writes the IR to this folder after each pass.",
           Traits{.uses = kRunning}},
          {"disable-pass", "NAME", &r.options.run.disabled_passes, "Leaves out one of the compiler's passes.",
           Traits{.uses = kRunning}},
      }};
}

}  // namespace

std::vector<Row> table_of(Request& r) {
  TrainOptions& o = r.options;
  const std::vector sections = {files(r),
                                losses(r),
                                tuning(r),
                                optimizer(r),
                                batches(r),
                                tables(r.data),
                                images(r),
                                tokens(r),
                                generating(r),
                                machine(o.run),
                                checkpoints(o.checkpoints),
                                ranks(o.parallel),
                                watching(r)};
  std::vector<Row> table;
  for (const Section& section : sections) {
    for (Row row : section.rows) {
      row.section = section.title;
      if (row.traits.uses == 0) row.traits.uses = section.uses;
      if (row.traits.resume == kAsSection) row.traits.resume = section.resume;
      table.push_back(std::move(row));
    }
  }
  return table;
}

}  // namespace gradloom::options
