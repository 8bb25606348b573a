// The options that say what data there is.
#include "parser.h"

namespace gradloom::cli {

void add_data(CLI::App& app, DataArguments& data) {
  add_repeated(app, "--data", data.sources, "[NAME=]FILE",
               "Named arrays (.npz), or one array (.npy, IDX, .pb) for an input or `target`");
}

void add_training_data(CLI::App& app, DataArguments& data) {
  add_repeated(app, "--val", data.validation, "[NAME=]FILE", "Data to evaluate on after each epoch");
}

}  // namespace gradloom::cli
