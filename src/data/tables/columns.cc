#include "data/tables/columns.h"

#include <algorithm>
#include <cctype>
#include <set>

namespace gradloom::data {
namespace {

// Exporters turn a column's name into an identifier, each in its own way.
std::string essence(const std::string& name) {
  std::string letters = lowercase(name);
  std::erase_if(letters, [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; });
  return letters;
}

// What pandas and R write of a data frame's index.
bool is_index(const std::string& name) {
  return name.empty() || name.starts_with("Unnamed: ") || name.starts_with("__index_level_");
}

class Header {
 public:
  explicit Header(const Strings& columns) : columns_(columns) {
    for (size_t i = 0; i < columns.size(); ++i) {
      exact_.emplace(columns[i], i);
      if (!essence(columns[i]).empty()) loose_.emplace(essence(columns[i]), i);
    }
  }

  std::optional<size_t> find(const std::string& name) const {
    const auto [first, end] = exact_.contains(name) ? exact_.equal_range(name) : loose_.equal_range(essence(name));
    if (first == end) return std::nullopt;
    if (const auto second = std::next(first); second != end) {
      fail("the columns {} and {} are both named like '{}'; rename one", first->second + 1, second->second + 1, name);
    }
    return first->second;
  }

  Positions require(const Strings& names, std::string_view purpose) const {
    Positions positions;
    for (const std::string& name : names) {
      const std::optional<size_t> position = find(name);
      if (!position) fail("found no column '{}' {}; the columns are {}", name, purpose, list_some(columns_));
      positions.push_back(*position);
    }
    return positions;
  }

 private:
  const Strings& columns_;
  std::multimap<std::string, size_t> exact_;
  std::multimap<std::string, size_t> loose_;
};

// Without a loss they are only kept out of the features, and need not be there.
Positions choose_targets(const Header& header, const Strings& columns, const TableRequest& request) {
  if (request.needs_target && request.inputs.empty() && columns.size() == 1) return {0};
  Strings names = request.options.targets.empty() ? request.known.targets : request.options.targets;
  if (names.empty()) names = {"target"};
  if (!request.needs_target) std::erase_if(names, [&](const std::string& name) { return !header.find(name); });
  return header.require(names, "for the target, which --target names");
}

Positions choose_features(const Header& header, const Strings& columns, const std::set<size_t>& taken,
                          const TableRequest& request) {
  if (!request.options.columns.empty()) return header.require(request.options.columns, "for --columns");
  if (!request.known.features.empty()) {
    return header.require(request.known.features, "among those that the model was trained on (--columns names others)");
  }
  const TableInput& input = request.inputs[0];
  Positions features;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!taken.contains(i) && !is_index(columns[i])) features.push_back(i);
  }
  // A column that is named after the input is the whole input, unless it takes all the columns to fill that.
  const std::optional<size_t> named = header.find(input.name);
  if (named && !taken.contains(*named) && input.width.value_or(std::ssize(features)) != std::ssize(features)) {
    return {*named};
  }
  check(!features.empty(), "found no column for the input '{}'; the columns are {}", input.name, list_some(columns));
  return features;
}

}  // namespace

ColumnChoice choose_columns(const Strings& columns, const TableRequest& request) {
  const Header header(columns);
  ColumnChoice choice = {.targets = choose_targets(header, columns, request)};
  std::set<size_t> taken(choice.targets.begin(), choice.targets.end());
  for (const std::string& name : request.other_targets) {
    if (const std::optional<size_t> position = header.find(name)) taken.insert(choice.other_targets[name] = *position);
  }
  if (!request.needs_target) choice.targets.clear();
  if (request.inputs.empty()) return choice;
  if (request.inputs.size() == 1) {
    // Once the features are known, a column to drop need not be there.
    if (request.known.features.empty()) {
      for (const size_t position : header.require(request.options.dropped, "for --drop")) taken.insert(position);
    }
    choice.inputs = {choose_features(header, columns, taken, request)};
    return choice;
  }
  check(request.options.columns.empty(),
        "--columns needs a model of one input; several each take the column of their name");
  for (const TableInput& input : request.inputs) {
    choice.inputs.push_back(header.require({input.name}, "for the model's input of that name"));
  }
  return choice;
}

}  // namespace gradloom::data
