#include "data.h"

#include <fmt/format.h>

#include <filesystem>

#include "arguments.h"
#include "gradloom/gradloom.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

struct Source {
  std::string name;  // empty for a file of named arrays
  std::string path;
};

// A file's own name may hold '=', so one that exists is taken whole.
Source source_of(const std::string& text) {
  const size_t equals = text.find('=');
  std::error_code error;
  if (equals == std::string::npos || fs::exists(text, error)) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Arrays read_sources(const Strings& sources, const RunOptions& options) {
  Arrays data;
  for (const std::string& text : sources) {
    const auto [name, path] = source_of(text);
    Arrays arrays = name.empty() ? read_arrays(path, options.notify) : Arrays{{name, read_array(path)}};
    if (arrays.empty()) throw Error(fmt::format("{} holds no arrays", path));
    data.merge(arrays);
    if (!arrays.empty()) {
      throw Error(fmt::format("the array '{}' is given twice, the second time in {}", arrays.begin()->first, path));
    }
  }
  return data;
}

}  // namespace

Data read_data(const Arguments& arguments, const Model& /*model*/) {
  const RunOptions& options = arguments.options.run;
  return {read_sources(arguments.data.sources, options), read_sources(arguments.data.validation, options)};
}

Strings input_files(const Arguments& arguments, const Model& model) {
  Strings files = model.files();
  files.push_back(arguments.options.objective.loss_model);
  files.push_back(arguments.learning.adapter);
  for (const Strings* sources : {&arguments.data.sources, &arguments.data.validation}) {
    for (const std::string& text : *sources) files.push_back(source_of(text).path);
  }
  return files;
}

void run_model_command(const Arguments& arguments, const Model& model) {
  write_arrays(arguments.out, run(model, read_data(arguments, model).main, arguments.options.run));
}

}  // namespace gradloom::cli
