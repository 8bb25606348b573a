#include "data/classes.h"

#include <algorithm>
#include <set>

#include "preprocess/recipe.h"

namespace gradloom::data {
namespace {

// pandas writes 1 as 1.0 once a column has had a gap. Other equal numbers, such as 3.1 and 3.10, may be versions.
std::string without_zero_fraction(const std::string& label) {
  const size_t first = label.starts_with('-') ? 1 : 0;
  const size_t mark = label.find_first_not_of("0123456789", first);
  const bool has_one = mark > first && mark < label.size() - 1 && (label[mark] == '.' || label[mark] == ',') &&
                       label.size() - mark <= 3 && label.find_first_not_of('0', mark + 1) == std::string::npos;
  return has_one ? label.substr(0, mark) : label;
}

std::string loose_form(const std::string& label) {
  const std::string text = case_folded(trimmed(label));
  return text == "true" ? "1" : text == "false" ? "0" : without_zero_fraction(text);
}

}  // namespace

Classes::Classes(Strings names) : names_(std::move(names)) {
  for (const std::string& name : names_) {
    check_utf8(name);
    loose_.emplace(loose_form(name), loose_.size());
    check(exact_.emplace(composed(name), exact_.size()).second, "the class '{}' is named twice; name each once", name);
  }
}

std::optional<int64_t> Classes::find(const std::string& label) const {
  if (const auto found = exact_.find(composed(label)); found != exact_.end()) return found->second;
  const std::string loose = loose_form(label);
  return loose_.count(loose) == 1 && !looks_missing(label) ? std::optional(loose_.find(loose)->second) : std::nullopt;
}

int64_t Classes::number_of(const std::string& label) const {
  const std::optional<int64_t> number = find(label);
  if (number) return *number;
  fail("found the class '{:.60}', expected one of {}; correct it, or give other classes with --classes or --new-head",
       label, list_some(names_));
}

Strings classes_of(const Strings& labels, const std::string& source, const Ask& ask) {
  std::set<std::string> names;
  for (const std::string& label : labels) names.insert(composed(label));
  std::erase_if(names, [&](const std::string& name) {
    return without_zero_fraction(name) != name && names.contains(without_zero_fraction(name));
  });
  Strings apart(names.begin(), names.end());
  // The last spelling is the one in lower case.
  std::map<std::string, std::string> spellings;
  Strings twins;
  for (const std::string& name : apart) {
    std::string& spelling = spellings[loose_form(name)];
    if (!spelling.empty() && twins.empty()) twins = {spelling, name};
    spelling = name;
  }
  // Sorted as text, 10 comes before 2. torchvision numbers folders so, but an array of labels means otherwise.
  Strings counted;
  while (names.contains(std::to_string(counted.size()))) counted.push_back(std::to_string(counted.size()));
  if (counted.size() == apart.size() && counted != apart) {
    ask({strf("Is the class '10' in {} the model's class 10, or its class 2, as the names sort?", source),
         {},
         {spell_classes(counted), spell_classes(apart)}});
  }
  if (twins.empty()) return apart;
  Strings joined = apart;
  std::erase_if(joined, [&](const std::string& name) { return spellings.at(loose_form(name)) != name; });
  ask({strf("Are '{}' and '{}' in {} one class, or two?", twins[0], twins[1], source),
       {},
       {spell_classes(joined), spell_classes(apart)}});
  return joined;
}

bool looks_missing(std::string_view label) {
  constexpr std::string_view kWords[] = {"",    "NA",   "N/A",  "n/a",    "#N/A", "#NV", "<NA>", "NaN",
                                         "nan", "NULL", "null", "<null>", "\\N",  "?",   "."};
  const bool is_failed_formula = label.starts_with('#') && (label.ends_with('!') || label.ends_with('?'));
  return is_failed_formula || std::ranges::count(kWords, label) > 0;
}

std::string spell_classes(const Strings& names) { return spell_list("--classes", names); }

}  // namespace gradloom::data
