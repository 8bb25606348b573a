// The commands, with what --help says of each.
#include "arguments.h"

namespace gradloom::cli {

const char* const kFirstRun = R"(A first run: see what would train, train it, and measure the result.
  gradloom plan model.onnx
  gradloom train model.onnx --data train.npz --loss cross-entropy --epochs 3 --out trained.onnx
  gradloom eval trained.onnx --data test.npz --loss cross-entropy

`gradloom COMMAND --help` has each command's options, and examples.)";

// clang-format off
const std::array<Command, 11> kCommands = {{
    {"train", kTrainCommand, "Train a model, and write it with its new weights", "The ONNX file", {"out"},
     R"(The data needs an array for each input of the model, and one called `target` for the loss.

Examples:
  Arrays in one file, or each in its own:
    gradloom train model.onnx --data train.npz --loss cross-entropy --epochs 3 --out trained.onnx
    gradloom train model.onnx --data x=x.npy --data target=y.npy --loss mse --out trained.onnx
  A pretrained classifier, with a new head for the classes in a folder of photos:
    gradloom train resnet18.onnx --data photos/ --new-head --loss cross-entropy --lr 1e-4 --out trained.onnx
  A table:
    gradloom train mlp.onnx --data iris.csv --target species --loss cross-entropy --epochs 50 --out trained.onnx
  A language model on chats, through low-rank adapters:
    gradloom train model_q4.onnx --data chats.jsonl --lora 16 --out tuned.onnx --save-adapter adapter/
  Overnight. The same command goes on after a crash or Ctrl-C, and stops when validation no longer improves:
    gradloom train model.onnx --data train.npz --val val.npz --loss cross-entropy --epochs 100 --out trained.onnx \
      --patience 5 --keep-best --checkpoint run/ --resume --tensorboard run/
  With options from a file that holds lines such as `batch-size = 64`. The command line overrides it:
    gradloom train model.onnx --config run.toml --lr 3e-4)"},

    {"plan", kPlanCommand, "Show what training would do, or all that blocks it", "The ONNX file", {},
     R"(Without --data it assumes the shapes that the model declares.

Examples:
  The parameters' names, for --freeze and --trainable, and which of them train:
    gradloom plan model.onnx
  The memory that a run would take:
    gradloom plan model.onnx --loss cross-entropy --batch-size 64 --html plan.html)"},

    {"eval", kEvalCommand, "Print a model's loss, and its accuracy where there are classes",
     "The ONNX file", {},
     R"(Examples:
  gradloom eval trained.onnx --data test.npz --loss cross-entropy
  gradloom eval trained.onnx --data x=x.npy --data target=y.npy --loss mse --json)"},

    {"run", kRunCommand, "Run a model as ONNX defines it", "The ONNX file", {"out"},
     R"(Without --batch-size it takes the arrays whole.

Example:
  gradloom run model.onnx --data image=photos.npy --batch-size 64 --out outputs.npz)"},

    {"generate", kGenerateCommand, "Continue a prompt with a language model", "The ONNX file", {"prompt"},
     R"(Examples:
  gradloom generate tuned.onnx --chat --prompt "What is a loom?"
  gradloom generate gpt2.onnx --prompt "Once upon a time" --temperature 0.8 --top-p 0.9 --seed 1)"},

    {"tokenize", kTokenizeCommand, "Write the tokens of each sample as training sees it",
     "A tokenizer.json, or its folder", {"data", "out"},
     R"(Each line has `input_ids`, and `labels`, which is -100 at the tokens that do not count.
Example:
  gradloom tokenize model/ --data chats.jsonl --out ids.jsonl)"},

    {"grad", kGradCommand, "Write the gradients of one batch", "The ONNX file", {"out"},
     R"(Examples:
  By the trainable parameters:
    gradloom grad model.onnx --data batch.npz --loss mse --out gradients.npz
  By an input, as a model that any ONNX runtime can run:
    gradloom grad model.onnx --data batch.npz --loss cross-entropy --wrt image --out saliency.onnx)"},

    {"compile", kCompileCommand, "Save the training step, for the small runtime on another device", "The ONNX file", {"out"},
     R"(The data shows the shapes, the classes and the preprocessing, and is not saved. It may be left out where the shapes that
the model declares leave nothing in doubt.

Example:
  gradloom compile model.onnx --loss cross-entropy --batch-size 32,8 --out step.loom
  gradloom-runtime train step.loom --data train.safetensors --steps 500 --checkpoint run/
  gradloom export model.onnx --checkpoint run/ --out trained.onnx)"},

    {"export", kExportCommand, "Write a checkpoint as an ONNX model",
     "The ONNX file that the run started from", {"checkpoint", "out"},
     R"(It needs no data and none of the run's options, and works while the run goes on.

Examples:
  gradloom export model.onnx --checkpoint run/ --out so-far.onnx
  gradloom export model.onnx --checkpoint run/step-00001200.safetensors --out step-1200.onnx)"},

    {"extract", kExtractCommand, "Write the forward part of an emitted training graph",
     "What `plan --emit` wrote", {"out"},
     R"(Example:
  gradloom plan model.onnx --loss mse --emit training.onnx
  gradloom extract training.onnx --out forward.onnx)"},

    {"opt", kOptCommand, "Run passes on the IR's text form", "A graph as text", {},
     R"(Example:
  gradloom plan model.onnx --dump dump/
  gradloom opt dump/000-import.ir --passes simplify,cse)"},
}};
// clang-format on

}  // namespace gradloom::cli
