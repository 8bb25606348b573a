// The data that a command reads, and the arrays that it writes.
#pragma once

#include "gradloom/dataset.h"
#include "gradloom/model.h"

namespace gradloom::cli {

struct DataArguments {
  std::vector<std::string> sources;  // each FILE or NAME=FILE
  std::string tokens;
  std::vector<std::string> validation;
  std::optional<double> validation_split;
  DataOptions options;
};

struct Data {
  Dataset main;
  Dataset validation;
};

struct Arguments;

Data read_data(const Arguments& arguments, const Model& model);
// Those of the training data and of the validation data.
std::vector<DataSource> all_sources(const DataArguments& data);

void run_model_command(const Arguments& arguments, const Model& model);

}  // namespace gradloom::cli
