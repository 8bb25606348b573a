// The work on strings that methods, filters and operators share. Each is as Python's method of the same meaning.
#pragma once

#include "text/jinja/characters.h"
#include "text/jinja/workspace.h"

namespace gradloom::text::jinja {

// The offset in bytes, or npos.
size_t find_first(Workspace& space, std::string_view text, std::string_view part);
size_t find_last(Workspace& space, std::string_view text, std::string_view part);

enum class Side { kLeft, kRight, kBoth };
// Removes white space, unless `characters` is given.
Value strip(Workspace& space, std::string_view text, const Value& characters, Side side);

// Splits at white space, unless `separator` is given. A negative `limit` is no limit, here and in `replace`.
Value split(Workspace& space, std::string_view text, const Value& separator, int64_t limit, Side from);
Value split_lines(Workspace& space, std::string_view text, bool keep_ends);
Value replace(Workspace& space, std::string_view text, std::string_view old, std::string_view with, int64_t limit);
Value change_case(Workspace& space, std::string_view text, Casing casing);
// Whether there are cased characters, and all of them pass `test`.
bool all_cased(Workspace& space, std::string_view text, bool (*test)(int32_t));
// The string as markup, with its HTML escaped unless it was markup already.
Value escape_html(Workspace& space, const Value& text);

}  // namespace gradloom::text::jinja
