// Writes values to the workspace as Python writes them.
#pragma once

#include <optional>

#include "text/jinja/workspace.h"

namespace gradloom::text::jinja {

void print_str(Workspace& space, const Value& value);
void print_repr(Workspace& space, const Value& value);
// What print_str would write, as a string.
Value to_str(Workspace& space, const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};
void print_json(Workspace& space, const Value& value, const JsonStyle& style, int depth = 0);

// `pattern % arguments`, with the conversions %s, %r and %d.
void print_percent_format(Workspace& space, std::string_view pattern, Items arguments);
// `pattern.format(...)`, with the fields {}, {0} and {name}.
void print_brace_format(Workspace& space, std::string_view pattern, Items arguments, std::span<const Entry> keywords);

}  // namespace gradloom::text::jinja
