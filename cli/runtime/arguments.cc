#include "arguments.h"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <variant>

#include "base/error.h"

namespace gradloom::loom {

const char* const kUsage = R"(gradloom-runtime runs a step that `gradloom compile` has saved.

usage: gradloom-runtime COMMAND step.loom [OPTIONS]
  train --data F.safetensors --checkpoint DIR   trains, and saves the run in that folder
      --steps N              the run's last step; by default that of the compiled run
      --batch-size N         one of the compiled sizes; by default the first
      --no-shuffle           takes the samples in their order
      --drop-last            leaves out an epoch's last batch if it is short
      --log FILE             writes a line of JSON for each step
      --checkpoint-every N   saves every so many steps, and not once a minute. It also saves at the end
      --resume               goes on from the folder's newest checkpoint, if there is one
  eval --data F.safetensors                     prints the loss, and the accuracy where there are classes
  run --data F.safetensors --out G.safetensors  writes the model's outputs
  info                                          prints the arrays, the weights and the memory, as JSON

`eval` and `run` take the weights from --checkpoint, which is a folder or a file. All take --threads N.
`gradloom export MODEL --checkpoint DIR --out trained.onnx` writes the trained model.
)";

namespace {

struct Option {
  const char* name;
  std::variant<bool*, std::string*, std::optional<std::int64_t>*> field;
  std::string_view commands;
  std::int64_t least = 1;
};

void set(const Option& option, std::string_view text) {
  if (bool* const* flag = std::get_if<bool*>(&option.field)) return void(**flag = true);
  require(!text.empty(), "--{} cannot be empty", option.name);
  if (std::string* const* own = std::get_if<std::string*>(&option.field)) return void(**own = text);
  std::int64_t number = 0;
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, number);
  require(error == std::errc() && end == last && number >= option.least && number <= INT32_MAX,
          "--{} cannot be '{}'; expected a whole number from {} on", option.name, text, option.least);
  *std::get<std::optional<std::int64_t>*>(option.field) = number;
}

}  // namespace

Arguments parse_arguments(int count, char** words) {
  Arguments a;
  bool wants_help = count < 2;
  const std::array<Option, 12> options = {{{"data", &a.data, "train eval run"},
                                           {"checkpoint", &a.checkpoints.folder, "train eval run"},
                                           {"threads", &a.threads, "train eval run info"},
                                           {"out", &a.out, "run"},
                                           {"steps", &a.steps, "train", 0},
                                           {"batch-size", &a.batch_size, "train"},
                                           {"no-shuffle", &a.keeps_order, "train"},
                                           {"drop-last", &a.drops_last, "train"},
                                           {"log", &a.log, "train"},
                                           {"checkpoint-every", &a.checkpoints.every, "train"},
                                           {"resume", &a.checkpoints.resume, "train"},
                                           {"help", &wants_help, ""}}};
  std::array<option, options.size() + 1> table = {};
  std::ranges::transform(options, table.begin(), [](const Option& own) {
    return option{own.name, own.field.index() == 0 ? no_argument : required_argument, nullptr, 0};
  });
  std::vector<const Option*> given;
  std::vector<std::string> plain;
  opterr = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far.
  for (int found = 0, index = 0; (found = getopt_long(count, words, "-", table.data(), &index)) != -1;) {
    require(found != '?', "{} is no option, or lacks its value; see `gradloom-runtime --help`", words[optind - 1]);
    if (found == 1) {
      plain.emplace_back(optarg);
      continue;
    }
    require(std::ranges::count(given, &options[index]) == 0, "--{} is given twice", options[index].name);
    set(*given.emplace_back(&options[index]), optarg != nullptr ? optarg : "");
  }
  if (wants_help) return {};
  constexpr std::array<std::string_view, 4> kCommands = {"train", "eval", "run", "info"};
  require(plain.size() == 2 && std::ranges::count(kCommands, plain[0]) > 0,
          "expected one of {}, and then a saved step; see `gradloom-runtime --help`", join(kCommands));
  a.command = plain[0];
  a.step = plain[1];
  for (const Option* own : given)
    require(own->commands.find(a.command) != std::string_view::npos, "`{}` has no option --{}", a.command, own->name);
  require(a.command == "info" || !a.data.empty(), "--data is required");
  require(a.command != "run" || !a.out.empty(), "--out is required");
  require(!a.checkpoints.folder.empty() || (!a.checkpoints.resume && !a.checkpoints.every),
          "--resume and --checkpoint-every need --checkpoint DIR");
  return a;
}

}  // namespace gradloom::loom
