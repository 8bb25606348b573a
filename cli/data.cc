// From --data, --tokens and --val to data sets.

#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "messages.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;

// A file's own name may hold '=', so one that exists is taken whole.
DataSource source_of(const std::string& text) {
  const size_t equals = text.find('=');
  std::error_code error;
  if (equals == std::string::npos || fs::exists(text, error)) return {text};
  return {text.substr(equals + 1), text.substr(0, equals)};
}

std::vector<DataSource> main_sources(const Request& request) {
  std::vector<DataSource> sources(request.sources.size());
  std::ranges::transform(request.sources, sources.begin(), source_of);
  if (!request.tokens.empty()) sources.push_back({.path = request.tokens, .holds_tokens = true});
  return sources;
}

// Beside --tokens, a file that has neither a name nor named arrays holds tokens too.
std::vector<DataSource> validation_sources(const Request& request) {
  std::vector<DataSource> sources;
  for (const std::string& text : request.validation) {
    DataSource& source = sources.emplace_back(source_of(text));
    source.holds_tokens = !request.tokens.empty() && source.name.empty() && !text.ends_with(".npz") &&
                          !text.ends_with(".safetensors") && !is_table_name(text);
  }
  return sources;
}

// The training data and the validation data may have different forms, and an option may then serve only the other.
// Options for images are never dropped, since both sets must be prepared alike.
DataOptions options_for(const std::vector<DataSource>& own, const std::vector<DataSource>& other, DataOptions options) {
  const auto serves_other = [&](const auto& reads) {
    return std::ranges::none_of(own, reads) && std::ranges::any_of(other, reads);
  };
  if (serves_other([](const DataSource& source) { return !source.holds_tokens && is_table_name(source.path); })) {
    options.table = {};
  }
  if (serves_other([](const DataSource& source) { return source.holds_tokens; })) options.tokens = {};
  return options;
}

}  // namespace

Data read_data(const Arguments& arguments, const Model& model) {
  const RunOptions& run = arguments.options.run;
  DataOptions options = arguments.data;
  options.notify = run.notify;
  const std::vector<DataSource> sources = main_sources(arguments);
  const std::vector<DataSource> validation = validation_sources(arguments);
  const Dataset main = read_dataset(sources, model, options_for(sources, validation, options));
  if (own_rank() == 0) list_files(arguments).reads(main).check();  // it may have been read with a tokenizer
  if (const std::optional<double> fraction = arguments.validation_split) {
    const auto [kept, held] = main.split(*fraction, run.seed);
    return {kept, held};
  }
  if (arguments.validation.empty()) return {main, {}};
  options.like = main;
  options.augmentation = {};
  return {main, read_dataset(validation, model, options_for(validation, sources, options))};
}

std::vector<DataSource> all_sources(const Request& request) {
  std::vector<DataSource> sources = main_sources(request);
  std::ranges::copy(validation_sources(request), std::back_inserter(sources));
  return sources;
}

}  // namespace gradloom::cli
