#include "text/jinja/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "text/jinja/characters.h"
#include "text/jinja/collections.h"
#include "text/jinja/operators.h"

namespace gradloom::text::jinja {
namespace {

// fmt chooses the same digits and the same notation as Python, but leaves out the ".0".
std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = strf("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// `escape` gives what stands for a character, or nothing if the character stands for itself.
template <class Escape>
void print_quoted(Workspace& space, std::string_view text, std::string_view quote, const Escape& escape) {
  space.spend(4 * std::ssize(text));
  space.write(quote);
  for (std::string_view rest = text; !rest.empty();) {
    const size_t plain = text.size() - rest.size();
    const int32_t code = code_point(take_first(rest));
    if (code >= ' ' && code <= '~' && code != '\\' && code != quote[0]) continue;
    check(code >= 0, "a string is not UTF-8");
    const size_t common = std::u32string_view(U"\n\r\t\\\"'").find(code);
    const std::string escaped = common == std::string::npos ? escape(code) : std::string{'\\', "nrt\\\"'"[common]};
    if (escaped.empty()) continue;
    space.write(text.substr(0, plain));
    space.write(escaped);
    text = rest;
  }
  space.write(text);
  space.write(quote);
}

void print_python_string(Workspace& space, std::string_view text) {
  const bool needs_double = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  print_quoted(space, text, needs_double ? "\"" : "'", [](int32_t code) -> std::string {
    if (is_printable(code)) return "";
    return code < 0x100 ? strf("\\x{:02x}", code) : code < 0x10000 ? strf("\\u{:04x}", code) : strf("\\U{:08x}", code);
  });
}

void print_json_string(Workspace& space, std::string_view text, bool ensure_ascii) {
  print_quoted(space, text, "\"", [&](int32_t code) -> std::string {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    if (code >= ' ' && !ensure_ascii) return "";
    if (code < 0x10000) return strf("\\u{:04x}", code);
    return strf("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
  });
}

template <class Range, class Print>
void print_between(Workspace& space, std::string_view open, const Range& range, std::string_view close,
                   const Print& print) {
  space.write(open);
  for (const auto& item : range) {
    if (&item != range.data()) space.write(", ");
    print(item);
  }
  space.write(close);
}

template <class Range, class Print>
void print_json_members(Workspace& space, std::string_view brackets, const Range& members, const JsonStyle& style,
                        int depth, const Print& print) {
  const auto new_line = [&](int indents) {
    if (!style.indent || members.empty()) return;
    space.write("\n");
    for (int i = 0; i < indents; ++i) space.write(*style.indent);
  };
  space.write(brackets.substr(0, 1));
  for (const auto& member : members) {
    if (&member != members.data()) space.write(style.item_separator);
    new_line(depth + 1);
    print(member);
  }
  new_line(depth);
  space.write(brackets.substr(1));
}

void print_json_object(Workspace& space, std::span<const Entry> entries, const JsonStyle& style, int depth) {
  std::vector<Entry> sorted;
  if (style.sort_keys) {
    sorted.assign(entries.begin(), entries.end());
    sort_by_key(space, sorted, false);
    entries = sorted;
  }
  print_json_members(space, "{}", entries, style, depth, [&](const Entry& entry) {
    const bool is_scalar = entry.key.is_number() || entry.key.is(Kind::kNone);
    const Value key = is_scalar ? space.capture([&] { print_json(space, entry.key, style); }) : entry.key;
    print_json_string(space, key.as_string(), style.ensure_ascii);
    space.write(style.key_separator);
    print_json(space, entry.value, style, depth + 1);
  });
}

}  // namespace

void print_str(Workspace& space, const Value& value) {
  if (value.is(Kind::kString)) return space.write(value.text());
  if (!value.is(Kind::kUndefined)) print_repr(space, value);
}

Value to_str(Workspace& space, const Value& value) {
  return value.is(Kind::kString) ? value : space.capture([&] { print_str(space, value); });
}

void print_repr(Workspace& space, const Value& value) {
  const Workspace::Level level(space);
  const auto print_item = [&](const Value& item) { print_repr(space, item); };
  switch (value.kind) {
    case Kind::kUndefined: return space.write("Undefined");
    case Kind::kNone: return space.write("None");
    case Kind::kBool: return space.write(value.truth() ? "True" : "False");
    case Kind::kInteger: return space.write(std::to_string(value.integer));
    case Kind::kUnsigned: return space.write(std::to_string(static_cast<uint64_t>(value.integer)));
    case Kind::kFloat: return space.write(float_repr(value.real));
    case Kind::kString:
      if (value.is_markup) return print_between(space, "Markup(", std::vector<Value>{value.text()}, ")", print_item);
      return print_python_string(space, value.text());
    case Kind::kList: return print_between(space, "[", value.items(), "]", print_item);
    case Kind::kTuple: return print_between(space, "(", value.items(), value.size == 1 ? ",)" : ")", print_item);
    case Kind::kDict:
      return print_between(space, "{", value.entries(), "}", [&](const Entry& entry) {
        print_item(entry.key);
        space.write(": ");
        print_item(entry.value);
      });
    default: fail("{} cannot be printed", describe(value));
  }
}

void print_json(Workspace& space, const Value& value, const JsonStyle& style, int depth) {
  const Workspace::Level level(space);
  switch (value.kind) {
    case Kind::kNone: return space.write("null");
    case Kind::kBool: return space.write(value.truth() ? "true" : "false");
    case Kind::kInteger:
    case Kind::kUnsigned: return print_repr(space, value);
    case Kind::kFloat:
      if (std::isfinite(value.real)) return print_repr(space, value);
      return space.write(std::isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity");
    case Kind::kString: return print_json_string(space, value.text(), style.ensure_ascii);
    case Kind::kList:
    case Kind::kTuple:
      return print_json_members(space, "[]", value.items(), style, depth,
                                [&](const Value& item) { print_json(space, item, style, depth + 1); });
    case Kind::kDict: return print_json_object(space, value.entries(), style, depth);
    default: fail("{} has no form in JSON", describe(value));
  }
}

void print_percent_format(Workspace& space, std::string_view pattern, Items arguments) {
  size_t used = 0;
  for (size_t at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    space.write(pattern.substr(0, at));
    const std::string_view conversion = pattern.substr(at, 2);
    pattern.remove_prefix(at + conversion.size());
    check(conversion == "%%" || used < arguments.size(), "a format has too few arguments");
    if (conversion == "%%") {
      space.write("%");
    } else if (conversion == "%s") {
      print_str(space, arguments[used++]);
    } else if (conversion == "%r") {
      print_repr(space, arguments[used++]);
    } else {
      check(conversion == "%d", "the format {:?} is not supported", conversion);
      print_repr(space, arguments[used++].as_integer());
    }
  }
  check(used == arguments.size(), "a format has too many arguments");
  space.write(pattern);
}

void print_brace_format(Workspace& space, std::string_view pattern, Items arguments, std::span<const Entry> keywords) {
  size_t used = 0;
  for (size_t at = pattern.find_first_of("{}"); at != std::string_view::npos; at = pattern.find_first_of("{}")) {
    space.write(pattern.substr(0, at));
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      space.write(pattern.substr(0, 1));
      pattern.remove_prefix(2);
      continue;
    }
    const size_t close = pattern.find('}');
    check(close > 0 && close != std::string_view::npos, "a format has a single brace");
    space.spend(close);
    const std::string_view field = pattern.substr(1, close - 1);
    const char* end = std::to_address(field.end());
    size_t index = field.empty() ? used++ : arguments.size();
    const bool is_numbered = std::from_chars(std::to_address(field.begin()), end, index).ptr == end;
    const Value* value = is_numbered && index < arguments.size() ? &arguments[index] : find_key(space, keywords, field);
    check(value != nullptr, "the format {{{}}} is not supported, or has no argument", field);
    print_str(space, *value);
    pattern.remove_prefix(close + 1);
  }
  space.write(pattern);
}

}  // namespace gradloom::text::jinja
