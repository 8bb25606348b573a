#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace gradloom::text::jinja {
namespace {

// Gathers the pieces of a string in the workspace, where they count against its limits.
class Pieces {
 public:
  explicit Pieces(Workspace& space) : space_(space) {}

  void add(std::string_view piece) {
    if (count_ == std::ssize(room_)) {
      const std::span<Value> larger = space_.allocate<Value>(2 * count_ + 2);
      std::ranges::copy(room_, larger.begin());
      room_ = larger;
    }
    room_[count_++] = piece;
  }
  void reverse() { std::ranges::reverse(room_.first(count_)); }
  int64_t count() const { return count_; }
  Value list() const { return {Kind::kList, room_.data(), count_}; }

 private:
  Workspace& space_;
  std::span<Value> room_;
  int64_t count_ = 0;
};

// Removes from one side of `text` the characters for which `holds` does, and returns them.
template <class Test>
std::string_view take_while(Workspace& space, std::string_view& text, Side side, const Test& holds) {
  const std::string_view whole = text;
  while (!text.empty()) {
    const std::string_view character = side == Side::kLeft ? first_character(text) : last_character(text);
    space.spend(kStep + std::ssize(character));
    if (!holds(character)) break;
    side == Side::kLeft ? text.remove_prefix(character.size()) : text.remove_suffix(character.size());
  }
  return side == Side::kLeft ? whole.substr(0, whole.size() - text.size()) : whole.substr(text.size());
}

bool is_blank(std::string_view character) { return is_whitespace(code_point(character)); }

bool ends_line(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

}  // namespace

size_t find_first(Workspace& space, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return std::string_view::npos;
  // Unlike string_view::find, this takes linear time on any text.
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  space.spend(kStep + (found ? found - text.data() + std::ssize(part) : std::ssize(text)));
  return found ? found - text.data() : std::string_view::npos;
}

size_t find_last(Workspace& space, std::string_view text, std::string_view part) {
  for (int64_t at = std::ssize(text) - std::ssize(part); at >= 0; --at) {
    const int64_t matched = std::ranges::mismatch(part, text.substr(at)).in1 - part.begin();
    space.spend(1 + matched);
    if (matched == std::ssize(part)) return at;
  }
  return std::string_view::npos;
}

Value strip(Workspace& space, std::string_view text, const Value& characters, Side side) {
  const auto is_stripped = [&](std::string_view character) {
    if (!characters.is_given()) return is_blank(character);
    return find_first(space, characters.as_string(), character) != std::string_view::npos;
  };
  if (side != Side::kRight) take_while(space, text, Side::kLeft, is_stripped);
  if (side != Side::kLeft) take_while(space, text, Side::kRight, is_stripped);
  return text;
}

Value split(Workspace& space, std::string_view text, const Value& separator, int64_t limit, Side from) {
  Pieces pieces(space);
  if (separator.is_given()) {
    const std::string_view mark = separator.as_string();
    check(!mark.empty(), "a string cannot be split at an empty separator");
    while (pieces.count() != limit) {
      const size_t at = from == Side::kLeft ? find_first(space, text, mark) : find_last(space, text, mark);
      if (at == std::string_view::npos) break;
      const std::string_view before = text.substr(0, at), after = text.substr(at + mark.size());
      pieces.add(from == Side::kLeft ? before : after);
      text = from == Side::kLeft ? after : before;
    }
    pieces.add(text);
  } else {
    take_while(space, text, from, is_blank);
    while (!text.empty() && pieces.count() != limit) {
      pieces.add(take_while(space, text, from, [](std::string_view character) { return !is_blank(character); }));
      take_while(space, text, from, is_blank);
    }
    if (!text.empty()) pieces.add(text);
  }
  if (from == Side::kRight) pieces.reverse();
  return pieces.list();
}

Value split_lines(Workspace& space, std::string_view text, bool keep_ends) {
  const auto is_in_line = [](std::string_view character) { return !ends_line(code_point(character)); };
  Pieces lines(space);
  while (!text.empty()) {
    const std::string_view whole = text;
    const size_t size = take_while(space, text, Side::kLeft, is_in_line).size();
    const size_t ending = text.starts_with("\r\n") ? 2 : first_character(text).size();
    text.remove_prefix(ending);
    lines.add(whole.substr(0, keep_ends ? size + ending : size));
  }
  return lines.list();
}

Value replace(Workspace& space, std::string_view text, std::string_view old, std::string_view with, int64_t limit) {
  return space.capture([&] {
    for (int64_t count = 0; count != limit; ++count) {
      // The empty string is found at the start, and then after each character.
      const bool moves_on = old.empty() && count > 0;
      const size_t at = moves_on ? first_character(text).size() : find_first(space, text, old);
      if (at == std::string_view::npos || (moves_on && at == 0)) break;
      space.write(text.substr(0, at));
      space.write(with);
      text.remove_prefix(at + old.size());
    }
    space.write(text);
  });
}

Value change_case(Workspace& space, std::string_view text, Casing casing) {
  space.spend(kStep * std::ssize(text));
  return space.string(recased(text, casing));
}

bool all_cased(Workspace& space, std::string_view text, bool (*test)(int32_t)) {
  bool any_cased = false;
  take_while(space, text, Side::kLeft, [&](std::string_view character) {
    const int32_t code = code_point(character);
    any_cased |= is_cased(code);
    return !is_cased(code) || test(code);
  });
  return any_cased && text.empty();
}

Value escape_html(Workspace& space, const Value& text) {
  if (text.is_markup) return text;
  constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Value markup = text;
  for (const auto& [mark, entity] : kEntities) markup = replace(space, markup.text(), mark, entity, -1);
  markup.is_markup = true;
  return markup;
}

}  // namespace gradloom::text::jinja
