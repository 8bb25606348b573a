// Which of a table's columns make up which array.
#pragma once

#include "base/question.h"
#include "data/tables/header.h"
#include "gradloom/dataset.h"
#include "preprocess/recipe.h"

namespace gradloom::data {

struct TableInput {
  std::string name;
  DType dtype;
  std::optional<int64_t> width;  // the elements of a sample, if the model fixes them
};

// Unusual ways of writing a table. Once a model has learnt from such a one, an ordinary table can be in doubt.
struct Habits {
  bool decimal_comma = false;    // in quotes, between commas
  bool numbered_header = false;  // the header's names are numbers, but not the columns' own
};

struct TableRequest {
  std::vector<TableInput> inputs;
  bool needs_target = false;
  bool target_may_be_text = false;
  Strings other_targets;  // each is read from the column of its name, if there is one
  bool accepts_missing = false;
  Recipe known;
  TableOptions options;
  std::function<void(const std::string&)> notify;
  Ask ask;
  // Is told of a doubt about the decimal mark, and gives the option's answer or a remembered one, if there is any.
  std::function<std::optional<char>(const std::string& form)> settle_decimal_mark;
  Habits habits;
};

struct ColumnChoice {
  std::vector<Positions> inputs;  // for each of the request's
  Positions targets;
  std::map<std::string, size_t> other_targets;
};

ColumnChoice choose_columns(const std::string& path, const Strings& columns, const TableRequest& request);

}  // namespace gradloom::data
