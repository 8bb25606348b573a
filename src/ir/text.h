// The text form of a graph. It holds everything, so what is printed reads back the same. docs/ir.md has the grammar.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace gradloom {

constexpr int kTextVersion = 1;

// Indexed by Role.
constexpr std::array<std::string_view, 7> kRoleNames = {"forward",  "loss",     "backward",   "recompute",
                                                        "optimize", "schedule", "communicate"};

std::string to_text(const Graph& graph);
// In braces after a space, or nothing if there are none.
std::string to_text(const Attributes& attributes);

// Fails with the line number.
Graph parse_text(std::string_view text, std::span<const Op* const> operators);

}  // namespace gradloom
