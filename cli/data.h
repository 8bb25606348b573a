// The data that a command reads, and the arrays that it writes.
#pragma once

#include "arguments.h"

namespace gradloom::cli {

struct Data {
  Dataset main;
  Dataset validation;
};

Data read_data(const Arguments& arguments, const Model& model);
// Those of the training data and of the validation data.
std::vector<DataSource> all_sources(const Request& request);

void run_model_command(const Arguments& arguments, const Model& model);

}  // namespace gradloom::cli
