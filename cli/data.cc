#include "data.h"

#include <algorithm>
#include <filesystem>

#include "arguments.h"
#include "gradloom/gradloom.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

// A file's own name may hold '=', so one that exists is taken whole.
DataSource source_of(const std::string& text) {
  const size_t equals = text.find('=');
  std::error_code error;
  if (equals == std::string::npos || fs::exists(text, error)) return {text};
  return {text.substr(equals + 1), text.substr(0, equals)};
}

std::vector<DataSource> main_sources(const DataArguments& data) {
  std::vector<DataSource> sources(data.sources.size());
  std::ranges::transform(data.sources, sources.begin(), source_of);
  if (!data.tokens.empty()) sources.push_back({.path = data.tokens, .holds_tokens = true});
  return sources;
}

// Beside --tokens, a file that has neither a name nor named arrays holds tokens too.
std::vector<DataSource> validation_sources(const DataArguments& data) {
  std::vector<DataSource> sources;
  for (const std::string& text : data.validation) {
    DataSource& source = sources.emplace_back(source_of(text));
    source.holds_tokens = !data.tokens.empty() && source.name.empty() && !text.ends_with(".npz") &&
                          !text.ends_with(".safetensors") && !is_table_name(text);
  }
  return sources;
}

}  // namespace

Data read_data(const Arguments& arguments, const Model& model) {
  const RunOptions& run = arguments.options.run;
  DataOptions options = arguments.data.options;
  options.losses = arguments.options.objective.losses;
  options.new_classes = arguments.options.tuning.new_head.has_value();
  options.augmentation.seed = run.seed;
  options.notify = run.notify;
  const Dataset main = read_dataset(main_sources(arguments.data), model, options);
  if (const std::optional<double> fraction = arguments.data.validation_split) {
    const auto [kept, held] = main.split(*fraction, run.seed);
    return {kept, held};
  }
  if (arguments.data.validation.empty()) return {main, {}};
  options.like = main;
  options.augmentation = {};
  return {main, read_dataset(validation_sources(arguments.data), model, options)};
}

Strings input_files(const Arguments& arguments, const Model& model) {
  Strings files = model.files();
  if (const auto& loss = arguments.options.objective.loss_model)
    std::ranges::copy(loss->files(), std::back_inserter(files));
  files.push_back(arguments.learning.adapter);
  for (const DataSource& source : main_sources(arguments.data)) files.push_back(source.path);
  for (const DataSource& source : validation_sources(arguments.data)) files.push_back(source.path);
  return files;
}

void run_model_command(const Arguments& arguments, const Model& model) {
  const Dataset data = read_data(arguments, model).main;
  if (is_table_name(arguments.out)) return write_predictions(arguments.out, model, data, arguments.options.run);
  write_arrays(arguments.out, run(model, data, arguments.options.run));
}

}  // namespace gradloom::cli
