// What text is searched for: a string, a class of characters or a regular expression.
#pragma once

#include <optional>

#include "text/tokenizer/fields.h"
#include "text/tokenizer/piece.h"

namespace gradloom::text::tokenizer {

// Finds the first match that begins at `from` or later.
using Pattern = std::function<std::optional<Span>(std::string_view text, size_t from)>;

Pattern literal_pattern(std::string literal);
Pattern character_pattern(bool (*is_match)(char32_t));
// In Oniguruma's dialect, which is the one that the files use.
Pattern regex_pattern(std::string_view expression);
// From the field "pattern" of a step.
Pattern read_pattern(const Json& step);

// Calls visit(begin, end, is_match) for the matches and the text between them, in order. Only a match can be empty, and
// an empty one never follows another match directly.
template <class Visit>
void for_each_part(std::string_view text, const Pattern& pattern, const Visit& visit) {
  if (text.empty()) return;
  size_t done = 0, from = 0;
  for (bool is_first = true; const std::optional<Span> match = pattern(text, from); is_first = false) {
    if (match->begin > done) visit(done, match->begin, false);
    if (match->end > done || is_first) visit(match->begin, match->end, true);
    done = match->end;
    if (done == text.size()) return;
    from = match->begin == match->end ? next_character(text, done) : done;
  }
  visit(done, text.size(), false);
}

}  // namespace gradloom::text::tokenizer
