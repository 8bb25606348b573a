// The functions that every template has: Jinja's, and those that `transformers` adds.
#include <vector>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/collections.h"
#include "text/jinja/print.h"

namespace gradloom::text::jinja {
namespace {

Value range_function(const Call& call) {
  const auto [first, second, step] = call.bind("", "", "");
  if (second.is(Kind::kAbsent)) return make_range(call.space, 0, first.as_integer(), 1);
  return make_range(call.space, first.as_integer(), second.as_integer(), step.otherwise(1).as_integer());
}

Value dict_function(const Call& call) {
  check(call.positional.size() <= 1, "'{}' takes at most one argument without a name", call.name);
  std::vector<Entry> entries;
  for (const Value& source : call.positional) {
    if (source.is(Kind::kUndefined)) source.unexpected("a dict or pairs");
    const Value listed = source.is(Kind::kDict) ? pairs(call.space, Kind::kList, source.entries()) : source;
    for (const Value& item : iterate(call.space, listed)) {
      const Items pair = iterate(call.space, item);
      if (pair.size() != 2) item.unexpected("a pair");
      entries.push_back({pair[0], pair[1]});
    }
  }
  entries.insert(entries.end(), call.keywords.begin(), call.keywords.end());
  return make_dict(call.space, entries);
}

// A resumed run has to see the same tokens, so the moment is always 2025-01-01 00:00:00, and the locale is C's.
std::string_view part_of_now(std::string_view code) {
  constexpr std::pair<std::string_view, std::string_view> kParts[] = {
      {"Y", "2025"},     {"y", "25"},       {"m", "01"},         {"-m", "1"},
      {"b", "Jan"},      {"B", "January"},  {"d", "01"},         {"-d", "1"},
      {"e", " 1"},       {"j", "001"},      {"a", "Wed"},        {"A", "Wednesday"},
      {"w", "3"},        {"u", "3"},        {"H", "00"},         {"-H", "0"},
      {"I", "12"},       {"-I", "12"},      {"p", "AM"},         {"M", "00"},
      {"S", "00"},       {"f", "000000"},   {"z", ""},           {"Z", ""},
      {"%", "%"},        {"R", "00:00"},    {"F", "2025-01-01"}, {"D", "01/01/25"},
      {"x", "01/01/25"}, {"T", "00:00:00"}, {"X", "00:00:00"},   {"c", "Wed Jan  1 00:00:00 2025"}};
  for (const auto& [known, text] : kParts) {
    if (known == code) return text;
  }
  fail("the format %{} of 'strftime_now' is not supported", code);
}

Value strftime_now(const Call& call) {
  std::string_view format = call.bind("format")[0].as_string();
  return call.space.capture([&] {
    for (size_t at = format.find('%'); at != std::string_view::npos; at = format.find('%')) {
      const std::string_view code = format.substr(at + 1, format.substr(at).starts_with("%-") ? 2 : 1);
      call.space.write(format.substr(0, at));
      call.space.write(part_of_now(code));
      format.remove_prefix(at + 1 + code.size());
    }
    call.space.write(format);
  });
}

constexpr Builtin kFunctions[] = {
    {"dict", dict_function},
    {"namespace", [](const Call& call) { return call.space.box(Kind::kNamespace, dict_function(call)); }},
    {"raise_exception",
     [](const Call& call) -> Value { fail("{}", to_str(call.space, call.bind("message")[0]).text()); }},
    {"range", range_function},
    {"strftime_now", strftime_now},
};

}  // namespace

const Builtin* find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace gradloom::text::jinja
