#include "onnx/evidence/patterns.h"

#include <functional>

#include "base/os/system.h"
#include "base/question.h"
#include "base/suggest.h"
#include "onnx/evidence/exporter.h"

namespace gradloom::onnx {
namespace {

std::string glob_for(const std::string& name) {
  std::string escaped;
  for (const char c : name) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return replace_numbers(escaped, "*");
}

// Globs that match only the group's tensors. One whose own name is like every other's may be found by its node's.
Names patterns_for(const Names& tensors, const std::vector<Parameter>& parameters) {
  if (tensors.size() == 1) return tensors;
  std::map<std::string, bool> is_exact;
  const auto fits = [&](const std::string& glob) {
    const auto strays = [&](const Parameter& other) { return matches(glob, other) && !has(tensors, other.name); };
    if (!is_exact.contains(glob)) is_exact[glob] = std::ranges::none_of(parameters, strays);
    return is_exact[glob];
  };
  Names patterns;
  for (const Parameter& parameter : parameters) {
    if (!has(tensors, parameter.name) || matches_any(patterns, parameter)) continue;
    Names globs = chain(Names{parameter.name}, parameter.aliases);
    std::ranges::transform(globs, globs.begin(), glob_for);
    const auto found = std::ranges::find_if(globs, fits);
    patterns.push_back(found != globs.end() ? *found : parameter.name);
  }
  return patterns;
}

}  // namespace

bool glob_matches(const std::string& pattern, const std::string& name) {
  return pattern == name || os::matches_glob(pattern, name);
}

bool matches(const std::string& pattern, const Parameter& parameter) {
  return glob_matches(pattern, parameter.name) ||
         std::ranges::any_of(parameter.aliases, std::bind_front(glob_matches, pattern));
}

bool matches_any(const Names& patterns, const Parameter& parameter) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, parameter); });
}

void check_patterns(const char* option, const Names& patterns, const std::vector<Parameter>& parameters,
                    const char* what) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(parameters, std::bind_front(matches, pattern))) continue;
    Names names;
    for (const Parameter& parameter : parameters) names.push_back(parameter.name);
    for (const Parameter& parameter : parameters) names = chain(std::move(names), parameter.aliases);
    fail("{} '{}' matches no {}{}; `gradloom plan` lists the parameters", option, pattern, what,
         suggest(pattern, names));
  }
}

std::string Group::spell(const std::string& option) const {
  Names words;
  for (const std::string& pattern : patterns) words.push_back(spell_option(option, pattern));
  return join(words, " ");
}

std::vector<Group> group_by_pattern(const std::map<std::string, std::string>& reasons,
                                    const std::vector<Parameter>& parameters) {
  std::map<std::pair<std::string, std::string>, Names> alike;
  for (const auto& [name, reason] : reasons) alike[{glob_for(name), reason}].push_back(name);
  std::vector<Group> groups;
  for (const auto& [key, tensors] : alike) groups.push_back({tensors, patterns_for(tensors, parameters), key.second});
  return groups;
}

}  // namespace gradloom::onnx
