// Jinja's filters, with the `tojson` of `transformers`.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/collections.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace gradloom::text::jinja {
namespace {

// Text

std::string_view self_as_text(const Call& call) { return to_str(call.space, call.self).text(); }

template <Casing kCasing>
Value case_filter(const Call& call) {
  return change_case(call.space, to_str(call.space, call.only_self()).text(), kCasing);
}

// Unlike the method, it starts a word only after white space, a hyphen or an opening bracket.
Value title_filter(const Call& call) {
  const auto parts_words = [](std::string_view character) {
    return is_whitespace(code_point(character)) || character.find_first_of("-({[<") == 0;
  };
  std::string_view rest = to_str(call.space, call.only_self()).text();
  return call.space.capture([&] {
    while (!rest.empty()) {
      const std::string_view initial = take_first(rest), tail = rest;
      while (!parts_words(initial) && !rest.empty() && !parts_words(first_character(rest))) take_first(rest);
      call.space.write(change_case(call.space, initial, Casing::kUpper).text());
      call.space.write(change_case(call.space, tail.substr(0, tail.size() - rest.size()), Casing::kLower).text());
    }
  });
}

Value replace_filter(const Call& call) {
  const auto [old, with, limit] = call.bind("old", "new", "count");
  return replace(call.space, self_as_text(call), to_str(call.space, old).text(), to_str(call.space, with).text(),
                 limit.is_given() ? limit.as_integer() : -1);
}

std::string_view indentation(Workspace& space, const Value& width) {
  return (width.is(Kind::kString) ? width : operate(space, Operator::kMultiply, " ", width)).text();
}

Value indent_filter(const Call& call) {
  const auto [width, first, blank] = call.bind("width", "first", "blank");
  const bool indents_first = first.truth(), indents_blank = blank.truth();
  const std::string_view indent = indentation(call.space, width.otherwise(4));
  const Items lines =
      split_lines(call.space, call.space.concatenate(call.self.as_string(), "\n").text(), false).items();
  return call.space.capture([&] {
    for (const Value& line : lines) {
      const bool is_first = &line == lines.data();
      if (!is_first) call.space.write("\n");
      if (is_first ? indents_first : indents_blank || line.truth()) call.space.write(indent);
      call.space.write(line.text());
    }
  });
}

Value safe_filter(const Call& call) {
  Value markup = to_str(call.space, call.only_self());
  markup.is_markup = true;
  return markup;
}

Value escape_filter(const Call& call) { return escape_html(call.space, to_str(call.space, call.only_self())); }

Value format_filter(const Call& call) {
  check(call.keywords.empty(), "'format' with named arguments is not supported");
  return call.space.capture([&] { print_percent_format(call.space, self_as_text(call), call.positional); });
}

Value tojson_filter(const Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      call.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style = {.ensure_ascii = ensure_ascii.truth(), .sort_keys = sort_keys.truth()};
  if (indent.is_given()) {
    style.indent = indentation(call.space, indent);
    style.item_separator = ",";
  }
  if (separators.is_given()) {
    const Items pair = iterate(call.space, separators);
    if (pair.size() != 2) separators.unexpected("two separators");
    style.item_separator = pair[0].as_string();
    style.key_separator = pair[1].as_string();
  }
  return call.space.capture([&] { print_json(call.space, call.self, style); });
}

// Numbers

template <class T>
std::optional<T> parse_number(Workspace& space, const Value& value) {
  if (!value.is(Kind::kString)) return std::nullopt;
  space.spend(value.size);
  std::string_view text = strip(space, value.text(), {}, Side::kBoth).text();
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T number = 0;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  if (error == std::errc::invalid_argument || end != std::to_address(text.end())) return std::nullopt;
  check(error == std::errc(), "the number {} is out of range", text);
  return number;
}

std::optional<double> to_float(Workspace& space, const Value& value) {
  if (value.is_number() || value.is(Kind::kUndefined, Kind::kUnsigned)) return value.as_float();
  return parse_number<double>(space, value);
}

Value float_filter(const Call& call) {
  const Value fallback = call.bind("default")[0].otherwise(0.0);
  const std::optional<double> number = to_float(call.space, call.self);
  return number ? Value(*number) : fallback;
}

Value int_filter(const Call& call) {
  const Value fallback = call.bind("default")[0].otherwise(0);
  if (call.self.is_integral()) return call.self.integer;
  if (const std::optional<int64_t> whole = parse_number<int64_t>(call.space, call.self)) return *whole;
  const std::optional<double> number = to_float(call.space, call.self);
  if (!number || !std::isfinite(*number)) return fallback;
  check(std::abs(*number) < 0x1p63, "an integer is past the limit of 64 bits");
  return static_cast<int64_t>(*number);
}

Value abs_filter(const Call& call) {
  if (std::signbit(call.only_self().as_float())) return negated(call.self);
  return call.self.is_integral() ? Value(call.self.integer) : call.self;
}

Value round_filter(const Call& call) {
  const int64_t digits = call.bind("precision")[0].otherwise(0).as_integer();
  check(digits >= 0 && digits <= 30, "'round' with a precision of {} is not supported", digits);
  if (call.self.is_integral()) return call.self.integer;
  // Going through text rounds the exact value, as Python does.
  return *parse_number<double>(call.space, call.space.string(strf("{:.{}f}", call.self.as_float(), digits)));
}

// Sequences

// Follows a path such as "function.name" or "calls.0". Without one, it is the item itself.
Value follow_path(Workspace& space, Value item, const Value& path, const Value& fallback = {}) {
  if (!path.is_given()) return item;
  const auto step = [&](const Value& key) {
    item = get_item(space, item, key);
    if (item.is(Kind::kUndefined) && fallback.is_given()) item = fallback;
  };
  if (!path.is(Kind::kString)) {
    step(path);
    return item;
  }
  space.spend(path.size);
  for (size_t begin = 0; begin <= path.text().size();) {
    const std::string_view part = path.text().substr(begin, path.text().find('.', begin) - begin);
    const bool is_index = !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
    step(is_index ? Value(*parse_number<int64_t>(space, part)) : Value(part));
    begin += part.size() + 1;
  }
  return item;
}

Value folded(Workspace& space, const Value& key, const Value& case_sensitive) {
  return key.is(Kind::kString) && !case_sensitive.truth() ? change_case(space, key.text(), Casing::kLower) : key;
}

// Each item, under the key by which it is compared.
std::span<Entry> keyed(const Call& call, const Value& case_sensitive, const Value& path) {
  const Items items = iterate(call.space, call.self);
  const std::span<Entry> entries = call.space.allocate<Entry>(std::ssize(items));
  std::ranges::transform(items, entries.begin(), [&](const Value& item) {
    return Entry{folded(call.space, follow_path(call.space, item, path), case_sensitive), item};
  });
  return entries;
}

Value sorted_values(Workspace& space, std::span<Entry> entries, const Value& reverse) {
  sort_by_key(space, entries, reverse.truth());
  const std::span<Value> values = space.allocate<Value>(std::ssize(entries));
  std::ranges::transform(entries, values.begin(), &Entry::value);
  return {Kind::kList, values.data(), std::ssize(values)};
}

Value sort_filter(const Call& call) {
  const auto [reverse, case_sensitive, path] = call.bind("reverse", "case_sensitive", "attribute");
  check(!path.is(Kind::kString) || !contains(call.space, path, ","), "'sort' by several attributes is not supported");
  const std::span<Entry> entries = keyed(call, case_sensitive, path);
  // Jinja compares lists of keys, so keys that are equal need have no order.
  for (Entry& entry : entries) entry.key = call.space.sequence(Kind::kList, Items(&entry.key, 1));
  return sorted_values(call.space, entries, reverse);
}

Value items_of(const Call& call) {
  if (!call.self.is(Kind::kDict)) call.self.unexpected("a dict");
  return pairs(call.space, Kind::kList, call.self.entries());
}

Value dictsort_filter(const Call& call) {
  const auto [case_sensitive, by, reverse] = call.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.otherwise("key").as_string();
  check(part == "key" || part == "value", "'dictsort' sorts by 'key' or by 'value'");
  const Call on_items = {.space = call.space, .self = items_of(call)};
  return sorted_values(call.space, keyed(on_items, case_sensitive, part == "key" ? 0 : 1), reverse);
}

Value items_filter(const Call& call) {
  return call.space.generator(call.only_self().is(Kind::kUndefined) ? Items() : items_of(call).items());
}

Value unique_filter(const Call& call) {
  const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
  const std::span<Entry> entries = keyed(call, case_sensitive, path);
  std::vector<Value> firsts;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (find_key(call.space, entries.first(i), entries[i].key) == nullptr) firsts.push_back(entries[i].value);
  }
  return call.space.generator(firsts);
}

template <Operator kBeats>
Value extreme_filter(const Call& call) {
  const auto [case_sensitive, path] = call.bind("case_sensitive", "attribute");
  const std::span<Entry> entries = keyed(call, case_sensitive, path);
  const Entry* best = nullptr;
  for (const Entry& entry : entries) {
    if (!best || operate(call.space, kBeats, entry.key, best->key).truth()) best = &entry;
  }
  return best ? best->value : Value::undefined(call.name);
}

Value sum_filter(const Call& call) {
  const auto [path, start] = call.bind("attribute", "start");
  Value total = start.otherwise(0);
  const std::span<Entry> terms = keyed(call, true, path);
  for (const Entry& entry : terms) total = operate(call.space, Operator::kAdd, total, entry.key);
  return total;
}

Value join_filter(const Call& call) {
  const std::array arguments = call.bind("d", "attribute");
  const std::string_view separator = to_str(call.space, arguments[0].otherwise("")).text();
  const Items items = iterate(call.space, call.self);
  return call.space.capture([&] {
    for (const Value& item : items) {
      if (&item != items.data()) call.space.write(separator);
      print_str(call.space, follow_path(call.space, item, arguments[1]));
    }
  });
}

Value first_filter(const Call& call) {
  if (call.only_self().is(Kind::kString)) return get_item(call.space, call.self, 0);
  const Items items = iterate(call.space, call.self);
  if (items.empty()) return Value::undefined(call.name);
  if (call.self.is(Kind::kGenerator))
    call.self.target<Value>() = {Kind::kList, items.data() + 1, std::ssize(items) - 1};
  return items.front();
}

Value last_filter(const Call& call) {
  if (call.only_self().is(Kind::kString)) return get_item(call.space, call.self, -1);
  return length(call.space, call.self) == 0 ? Value::undefined(call.name) : iterate(call.space, call.self).back();
}

Value list_filter(const Call& call) {
  const Items items = iterate(call.space, call.only_self());
  return {Kind::kList, items.data(), std::ssize(items)};
}

Value reverse_filter(const Call& call) {
  if (call.only_self().is(Kind::kString)) return get_slice(call.space, call.self, {}, {}, -1);
  const Value reversed = get_slice(call.space, list_filter(call), {}, {}, -1);
  return call.self.is(Kind::kGenerator) ? reversed : call.space.box(Kind::kGenerator, reversed);
}

// Applies to `item` the filter or the test that the first of `arguments` names, with the others.
Value apply_named(const Call& call, bool is_test, const Value& item, Items arguments) {
  const Workspace::Level level(call.space);
  const std::string_view name = (arguments.empty() ? Value() : arguments[0]).as_string();
  const Builtin* builtin = is_test ? find_test(name) : find_filter(name);
  check(builtin != nullptr, "the {} '{}' is not supported", is_test ? "test" : "filter", name);
  return builtin->run({call.space, name, item, arguments.subspan(1), call.keywords});
}

// `map` and `select` take any false value for an empty sequence.
Items items_if_any(const Call& call) { return call.self.truth() ? iterate(call.space, call.self) : Items(); }

Value map_filter(const Call& call) {
  const Items items = items_if_any(call);
  const std::span<Value> results = call.space.allocate<Value>(std::ssize(items));
  std::ranges::transform(items, results.begin(), [&](const Value& item) {
    if (!call.positional.empty()) return apply_named(call, false, item, call.positional);
    const auto [path, fallback] = call.bind("attribute", "default");
    if (path.is(Kind::kAbsent)) path.unexpected("a filter or an attribute");
    return follow_path(call.space, item, path, fallback);
  });
  return call.space.box(Kind::kGenerator, Value(Kind::kList, results.data(), std::ssize(results)));
}

template <bool kKeeps, bool kByAttribute>
Value select_filter(const Call& call) {
  check(!kByAttribute || !call.positional.empty(), "'{}' needs an attribute", call.name);
  const Items test = call.positional.subspan(kByAttribute ? 1 : 0);
  std::vector<Value> kept;
  for (const Value& item : items_if_any(call)) {
    call.space.spend(kStep);
    const Value tested = kByAttribute ? follow_path(call.space, item, call.positional[0]) : item;
    if ((test.empty() ? tested : apply_named(call, true, tested, test)).truth() == kKeeps) kept.push_back(item);
  }
  return call.space.generator(kept);
}

Value default_filter(const Call& call) {
  const auto [fallback, boolean] = call.bind("default_value", "boolean");
  return call.self.is(Kind::kUndefined) || (boolean.truth() && !call.self.truth()) ? fallback.otherwise("") : call.self;
}

Value length_filter(const Call& call) { return length(call.space, call.only_self()); }

constexpr Builtin kFilters[] = {
    {"abs", abs_filter},
    {"capitalize", case_filter<Casing::kCapitalize>},
    {"count", length_filter},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort_filter},
    {"e", escape_filter},
    {"escape", escape_filter},
    {"first", first_filter},
    {"float", float_filter},
    {"format", format_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"items", items_filter},
    {"join", join_filter},
    {"last", last_filter},
    {"length", length_filter},
    {"list", list_filter},
    {"lower", case_filter<Casing::kLower>},
    {"map", map_filter},
    {"max", extreme_filter<Operator::kGreater>},
    {"min", extreme_filter<Operator::kLess>},
    {"reject", select_filter<false, false>},
    {"rejectattr", select_filter<false, true>},
    {"replace", replace_filter},
    {"reverse", reverse_filter},
    {"round", round_filter},
    {"safe", safe_filter},
    {"select", select_filter<true, false>},
    {"selectattr", select_filter<true, true>},
    {"sort", sort_filter},
    {"string", [](const Call& call) { return to_str(call.space, call.only_self()); }},
    {"sum", sum_filter},
    {"title", title_filter},
    {"tojson", tojson_filter},
    {"trim",
     [](const Call& call) { return strip(call.space, self_as_text(call), call.bind("chars")[0], Side::kBoth); }},
    {"unique", unique_filter},
    {"upper", case_filter<Casing::kUpper>},
};

}  // namespace

const Builtin* find_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace gradloom::text::jinja
