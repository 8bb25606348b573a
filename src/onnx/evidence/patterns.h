// The globs by which options name tensors, and by which one question stands for a whole stack of layers.
#pragma once

#include "onnx/evidence/parameters.h"

namespace gradloom::onnx {

// Whether a glob matches a name. A name also matches itself, whatever characters it holds.
bool glob_matches(const std::string& pattern, const std::string& name);
bool matches(const std::string& pattern, const Parameter& parameter);
bool matches_any(const Names& patterns, const Parameter& parameter);
// Fails on one of an option's patterns that matches no parameter, and suggests a name.
void check_patterns(const char* option, const Names& patterns, const std::vector<Parameter>& parameters,
                    const char* what = "parameter");

// Tensors that one question is asked about.
struct Group {
  Names tensors;
  Names patterns;  // that together match those and no others
  std::string reason;

  // The option, given for each of the patterns.
  std::string spell(const std::string& option) const;
};
// Puts those tensors together that have the same reason, and names that differ only in their numbers.
std::vector<Group> group_by_pattern(const std::map<std::string, std::string>& reasons,
                                    const std::vector<Parameter>& parameters);

}  // namespace gradloom::onnx
