// Which of a table's columns make up which array.
#pragma once

#include "data/recipe.h"
#include "gradloom/dataset.h"

namespace gradloom::data {

struct TableInput {
  std::string name;
  DType dtype;
  std::optional<int64_t> width;  // the elements of a sample, if the model fixes them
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
};

using Positions = std::vector<size_t>;

struct ColumnChoice {
  std::vector<Positions> inputs;  // for each of the request's
  Positions targets;
  std::map<std::string, size_t> other_targets;
};

// Names match whatever their letter case, spaces and punctuation, unless those tell two columns apart.
ColumnChoice choose_columns(const Strings& columns, const TableRequest& request);

}  // namespace gradloom::data
