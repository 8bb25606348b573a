#include "data/tables/columns.h"

#include <set>

namespace gradloom::data {
namespace {

// What pandas and R write of a data frame's index.
bool is_index(const std::string& name) {
  return name.empty() || name.starts_with("Unnamed: ") || name.starts_with("__index_level_");
}

class Chooser {
 public:
  Chooser(const std::string& path, const Strings& columns, const TableRequest& request)
      : path_(path), columns_(columns), header_(columns), request_(request) {}

  ColumnChoice choose() {
    const TableOptions& options = request_.options;
    ColumnChoice choice = {.targets = choose_targets()};
    for (const size_t column : choice.targets) taken_[column] = "--target";
    for (const std::string& name : request_.other_targets) {
      for (const size_t column : header_.find({name})) taken_[choice.other_targets[name] = column] = "--loss";
    }
    if (!request_.needs_target) choice.targets.clear();
    if (request_.inputs.empty()) return choice;
    // Where the features have names, a column to drop need not be there.
    const bool are_named = request_.inputs.size() > 1 || !request_.known.features.empty() || !options.columns.empty();
    for (const size_t column : header_.find(options.dropped, {}, are_named ? "" : "for --drop")) {
      taken_.emplace(column, "--drop");
    }
    if (request_.inputs.size() == 1) {
      choice.inputs = {choose_features()};
      return choice;
    }
    check(options.columns.empty(), "--columns needs a model of one input; several each take the column of their name");
    Strings inputs;
    for (const TableInput& input : request_.inputs) inputs.push_back(input.name);
    for (const size_t column : header_.find(inputs, {}, "for the model's input of that name")) {
      if (taken_.contains(column)) refuse(column, "an input of the model");
      choice.inputs.push_back({column});
    }
    return choice;
  }

 private:
  // Without a loss they are only kept out of the features, and need not be there.
  Positions choose_targets() const {
    if (request_.needs_target && request_.inputs.empty() && columns_.size() == 1) return {0};
    const bool are_given = !request_.options.targets.empty();
    Strings names = are_given ? request_.options.targets : request_.known.targets;
    if (names.empty()) names = {"target"};
    return header_.find(names, are_given ? Strings() : request_.known.features,
                        request_.needs_target ? "for the target, which --target names" : "");
  }

  Positions choose_features() const {
    if (!request_.options.columns.empty()) {
      const Positions features = header_.find(request_.options.columns, {}, "for --columns");
      for (const size_t column : features) {
        if (taken_.contains(column) && taken_.at(column) == "--drop") refuse(column, "among --columns");
      }
      return features;
    }
    if (!request_.known.features.empty()) return remembered_features();
    Positions features = free_columns();
    // A column that is named after the input is the whole input, unless it takes all the columns to fill that.
    const TableInput& input = request_.inputs[0];
    Positions named = header_.find({input.name});
    if (!named.empty() && !taken_.contains(named[0]) &&
        input.width.value_or(std::ssize(features)) != std::ssize(features)) {
      return named;
    }
    check(!features.empty(), "found no column for the input '{}'; the columns are {}", input.name, list_some(columns_));
    return features;
  }

  Positions remembered_features() const {
    const Recipe& known = request_.known;
    const Positions features = header_.find(known.features, known.targets,
                                            "among those that the model was trained on (--columns names others)");
    const std::set<std::string> were_targets(known.targets.begin(), known.targets.end());
    for (size_t i = 0; i < features.size(); ++i) {
      const auto taken = taken_.find(features[i]);
      // An autoencoder was trained with its features as its targets.
      if (taken == taken_.end() || (taken->second == "--target" && were_targets.contains(known.features[i]))) continue;
      const Positions free = free_columns();
      Strings names;
      for (const size_t column : free) names.push_back(columns_[column]);
      request_.ask(
          {strf("Which columns of {} are the features? The model was trained with '{}' as one, and {} names it.", path_,
                known.features[i], taken->second),
           {},
           {names.size() == features.size() ? spell_list("--columns", names)
                                            : strf("--columns and {} names", features.size())}});
      break;
    }
    return features;
  }

  Positions free_columns() const {
    Positions free;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (!taken_.contains(i) && !is_index(columns_[i])) free.push_back(i);
    }
    return free;
  }

  [[noreturn]] void refuse(size_t column, const char* role) const {
    throw UsageError(
        strf("{}: {} names the column '{}', which is {}", path_, taken_.at(column), columns_[column], role));
  }

  const std::string& path_;
  const Strings& columns_;
  Header header_;
  const TableRequest& request_;
  std::map<size_t, std::string> taken_;  // the columns that are no features, and the option that says so
};

}  // namespace

ColumnChoice choose_columns(const std::string& path, const Strings& columns, const TableRequest& request) {
  return Chooser(path, columns, request).choose();
}

}  // namespace gradloom::data
