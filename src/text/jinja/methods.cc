// The methods of Python's strings, lists and dicts.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/collections.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace gradloom::text::jinja {
namespace {

Value changing(const Call& call) { fail("the method '{}' is refused, since values cannot change", call.name); }

template <Side kSide>
Value strip_method(const Call& call) {
  return strip(call.space, call.self.text(), call.bind("")[0], kSide);
}

template <Side kFrom>
Value split_method(const Call& call) {
  const auto [separator, limit] = call.bind("sep", "maxsplit");
  return split(call.space, call.self.text(), separator, limit.otherwise(-1).as_integer(), kFrom);
}

template <Casing kCasing>
Value case_method(const Call& call) {
  return change_case(call.space, call.only_self().text(), kCasing);
}

template <bool (*kTest)(int32_t)>
Value all_characters(const Call& call) {
  std::string_view rest = call.only_self().text();
  call.space.spend(kStep * call.self.size);
  while (!rest.empty() && kTest(code_point(first_character(rest)))) take_first(rest);
  return call.self.truth() && rest.empty();
}

// What a method such as `find` looks for, and the part of the string between its optional start and end.
std::pair<Value, std::string_view> sought_in(const Call& call) {
  const auto [sought, start, end] = call.bind("", "", "");
  const bool is_whole = !start.is_given() && !end.is_given();
  return {sought, (is_whole ? call.self : get_slice(call.space, call.self, start, end, {})).text()};
}

bool has_affix(Workspace& space, std::string_view text, const Value& affix, Side side) {
  space.spend(kStep + std::ssize(affix.as_string()));
  return side == Side::kLeft ? text.starts_with(affix.text()) : text.ends_with(affix.text());
}

template <Side kSide>
Value affix_method(const Call& call) {
  const std::pair<Value, std::string_view> search = sought_in(call);
  const Items affixes = search.first.is(Kind::kTuple) ? search.first.items() : Items(&search.first, 1);
  return std::ranges::any_of(affixes,
                             [&](const Value& one) { return has_affix(call.space, search.second, one, kSide); });
}

template <Side kSide>
Value remove_affix(const Call& call) {
  const Value& affix = call.only_argument();
  if (!has_affix(call.space, call.self.text(), affix, kSide)) return call.self;
  return call.self.text().substr(kSide == Side::kLeft ? affix.size : 0, call.self.size - affix.size);
}

template <Side kFrom, bool kMustFind>
Value find_substring(const Call& call) {
  const auto [sought, text] = sought_in(call);
  const size_t at = (kFrom == Side::kLeft ? find_first : find_last)(call.space, text, sought.as_string());
  if (at != std::string_view::npos) {
    return length(call.space, call.self.text().substr(0, text.data() - call.self.text().data() + at));
  }
  check(!kMustFind, "'{}' did not find the substring", call.name);
  return -1;
}

Value count_substrings(const Call& call) {
  const auto [sought, text] = sought_in(call);
  if (sought.as_string().empty()) return length(call.space, text) + 1;
  return split(call.space, text, sought, -1, Side::kLeft).size - 1;
}

template <Side kFrom>
Value partition_method(const Call& call) {
  const Value separator = call.only_argument().as_string();
  const Items parts = split(call.space, call.self.text(), separator, 1, kFrom).items();
  std::array<Value, 3> result = {"", "", ""};
  if (parts.size() == 2) {
    result = {parts[0], separator, parts[1]};
  } else {
    result[kFrom == Side::kLeft ? 0 : 2] = parts[0];
  }
  return call.space.sequence(Kind::kTuple, result);
}

Value replace_method(const Call& call) {
  const auto [old, with, limit] = call.bind("", "", "count");
  return replace(call.space, call.self.text(), old.as_string(), with.as_string(), limit.otherwise(-1).as_integer());
}

Value join_method(const Call& call) {
  const Items items = iterate(call.space, call.only_argument());
  return call.space.capture([&] {
    for (const Value& item : items) {
      if (&item != items.data()) call.space.write(call.self.text());
      call.space.write(item.as_string());
    }
  });
}

Value format_method(const Call& call) {
  return call.space.capture([&] { print_brace_format(call.space, call.self.text(), call.positional, call.keywords); });
}

constexpr Builtin kStringMethods[] = {
    {"strip", strip_method<Side::kBoth>},
    {"lstrip", strip_method<Side::kLeft>},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method<Side::kLeft>},
    {"rsplit", split_method<Side::kRight>},
    {"splitlines", [](const Call& c) { return split_lines(c.space, c.self.text(), c.bind("keepends")[0].truth()); }},
    {"partition", partition_method<Side::kLeft>},
    {"rpartition", partition_method<Side::kRight>},
    {"startswith", affix_method<Side::kLeft>},
    {"endswith", affix_method<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"find", find_substring<Side::kLeft, false>},
    {"rfind", find_substring<Side::kRight, false>},
    {"index", find_substring<Side::kLeft, true>},
    {"rindex", find_substring<Side::kRight, true>},
    {"count", count_substrings},
    {"replace", replace_method},
    {"join", join_method},
    {"format", format_method},
    {"lower", case_method<Casing::kLower>},
    {"upper", case_method<Casing::kUpper>},
    {"capitalize", case_method<Casing::kCapitalize>},
    {"title", case_method<Casing::kTitle>},
    {"islower", [](const Call& c) -> Value { return all_cased(c.space, c.only_self().text(), is_lower_case); }},
    {"isupper", [](const Call& c) -> Value { return all_cased(c.space, c.only_self().text(), is_upper_case); }},
    {"isspace", all_characters<is_whitespace>},
    {"isalpha", all_characters<is_letter>},
    {"isdigit", all_characters<is_decimal>},
    {"isdecimal", all_characters<is_decimal>},
};

Value count_items(const Call& call) {
  const Value& sought = call.only_argument();
  return std::ranges::count_if(call.self.items(), [&](const Value& item) { return equal(call.space, item, sought); });
}

Value index_of_item(const Call& call) {
  const Value& sought = call.only_argument();
  for (int64_t i = 0; i < call.self.size; ++i) {
    if (equal(call.space, call.self.items()[i], sought)) return i;
  }
  fail("'index' did not find the item");
}

constexpr Builtin kListMethods[] = {
    {"count", count_items}, {"index", index_of_item}, {"copy", [](const Call& call) { return call.only_self(); }},
    {"append", changing},   {"clear", changing},      {"extend", changing},
    {"insert", changing},   {"pop", changing},        {"remove", changing},
    {"reverse", changing},  {"sort", changing},
};

Value get_method(const Call& call) {
  const auto [key, fallback] = call.bind("", "");
  if (key.is(Kind::kAbsent, Kind::kList, Kind::kDict)) key.unexpected("a key");
  const Value* found = find_key(call.space, call.self.entries(), key);
  return found ? *found : fallback.otherwise(Value::none());
}

template <Value Entry::* kPart>
Value view_method(const Call& call) {
  const std::span<Value> parts = call.space.allocate<Value>(call.only_self().size);
  std::ranges::transform(call.self.entries(), parts.begin(), kPart);
  return {Kind::kView, parts.data(), call.self.size};
}

constexpr Builtin kDictMethods[] = {
    {"get", get_method},
    {"items", [](const Call& call) { return pairs(call.space, Kind::kView, call.only_self().entries()); }},
    {"keys", view_method<&Entry::key>},
    {"values", view_method<&Entry::value>},
    {"copy", [](const Call& call) { return call.only_self(); }},
    {"clear", changing},
    {"pop", changing},
    {"popitem", changing},
    {"setdefault", changing},
    {"update", changing},
};

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  switch (self.kind) {
    case Kind::kString: return find_builtin(kStringMethods, name);
    case Kind::kList:
    case Kind::kTuple: return find_builtin(kListMethods, name);
    case Kind::kDict: return find_builtin(kDictMethods, name);
    default: return nullptr;
  }
}

bool changes_its_object(const Builtin& method) { return method.run == changing; }

}  // namespace gradloom::text::jinja
