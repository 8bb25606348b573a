// Carrying out the commands.
#pragma once

#include "arguments.h"
#include "gradloom/gradloom.h"

namespace gradloom::cli {

// These return the exit status, and fail with an Error.
int execute(Arguments arguments);
int train_command(const Arguments& arguments, Model& model);
int export_command(const Arguments& arguments, Model& model);

struct Data {
  Dataset main;
  Dataset validation;
};

Data read_data(const Arguments& arguments, const Model& model);
// The sources of the training data and of the validation data.
std::vector<DataSource> all_sources(const Request& request);

// All that the command reads and writes, but for the model's external data. A loss model must have been read.
Files list_files(const Arguments& arguments);
// Fails if an output's name does not give its format, or is that of an existing file of another format.
void check_formats(const Arguments& arguments);

}  // namespace gradloom::cli
