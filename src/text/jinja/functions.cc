// The functions that every template has: Jinja's, and those that `transformers` adds.

#include <array>
#include <ctime>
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

std::string part_of_now(std::string_view code, int64_t today) {
  if (code == "f") return "000000";
  if (code == "z" || code == "Z") return "";
  constexpr std::string_view kKnown = "YymbBdejaAwuHIpMSRFDxTXc%";
  check(!code.empty() && kKnown.find(code.back()) != std::string_view::npos,
        "the format %{} of 'strftime_now' is not supported", code);
  const std::time_t midnight = today * 24 * 60 * 60;
  std::tm parts = {};
  std::array<char, 64> text = {};
  return {text.data(), std::strftime(text.data(), text.size(), strf("%{}", code).c_str(), gmtime_r(&midnight, &parts))};
}

Value strftime_now(const Call& call) {
  std::string_view format = call.bind("format")[0].as_string();
  return call.space.capture([&] {
    for (size_t at = format.find('%'); at != std::string_view::npos; at = format.find('%')) {
      const std::string_view code = format.substr(at + 1, format.substr(at).starts_with("%-") ? 2 : 1);
      call.space.write(format.substr(0, at));
      call.space.write(part_of_now(code, call.space.today));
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
