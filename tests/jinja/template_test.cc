// What templates render. Each expected text is that of jinja2 with the settings of `transformers`.
#include "text/jinja/template.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace gradloom::text {
namespace {

using Json = nlohmann::ordered_json;
using Cases = std::vector<std::pair<std::string, std::string>>;

Rendering render(std::string_view source) {
  static const Json variables = Json::parse(R"({
    "s": " Straße 日本 🙂\n", "n": 3, "z": null, "l": [3, 1, 2, 1], "huge": 18446744073709551615,
    "d": {"b": 1.0, "a": "<é>", "items": [true, null]},
    "messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "U"},
                 {"role": "assistant", "content": "A", "calls": [{"name": "f"}]}]})");
  return Template(source).render(variables);
}

void expect_texts(const Cases& cases) {
  for (const auto& [source, text] : cases) EXPECT_EQ(render(source).text, text) << source;
}

void expect_refusals(const Cases& cases) {
  for (const auto& one : cases) {
    EXPECT_THAT([&] { render(one.first); }, testing::ThrowsMessage<Error>(testing::HasSubstr(one.second)))
        << one.first.substr(0, 200);
  }
}

// The text of each turn, with a bar between them.
void expect_turns(const Cases& cases) {
  for (const auto& [source, expected] : cases) {
    const Rendering rendering = render(source);
    std::vector<std::string> turns;
    for (const Interval& turn : rendering.turns) turns.push_back(rendering.text.substr(turn.begin, turn.size()));
    EXPECT_EQ(join(turns, "|"), expected) << source;
  }
}

std::string times(int count, std::string_view part) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

TEST(Jinja, ControlsWhiteSpace) {
  expect_texts({
      {"a\n  {% if n %}\n  b\n\t{% endif %}\nc\n", "a\n  b\nc"},
      {"a \n {%- if n -%} \n b {{- n -}} \n{% endif %}", "ab3"},
      {"  {%+ if n +%}\n{% endif %}  {{ n }}\n  {% if n %}x{% endif %}", "  \n  3\nx"},
      {"a {% if n %} b{% endif %}\r\nc\r\n\r\n", "a  bc\n"},
      {"a\n  {# {{ n }} #}\nb {#- c -#} d{#-#} e", "a\nbd e"},
      {"{% raw %}\n{{ n }} {% if %}\n  {% endraw %}\nx {%- raw -%} y {%- endraw %}", "\n{{ n }} {% if %}\nxy"},
      {"a\u3000{{- '}}' }}{{ {'a': {'b': 1}}}}", "a}}{'a': {'b': 1}}"},
  });
}

TEST(Jinja, ReadsLiterals) {
  expect_texts({
      {R"({{ 'a\n\x41\u00e9\101\d' "b" }}|{{ 1_000 }}|{{ 1e3 }}|{{ [[1, 2]].0.1 }})", "a\nAéA\\db|1000|1000.0|2"},
      {"{{ none }}|{{ True }}|{{ () }}|{{ (1,) }}|{{ [1, 'a',] }}|{{ {1: 2, 'a': 3, 1: 4} }}|{{ 1, 2 }}",
       "None|True|()|(1,)|[1, 'a']|{1: 4, 'a': 3}|(1, 2)"},
  });
}

TEST(Jinja, PrintsAsPython) {
  expect_texts({
      {"{{ d }}|{{ huge }}|{{ z }}|{{ [u] }}",
       "{'b': 1.0, 'a': '<é>', 'items': [True, None]}|18446744073709551615|None|[Undefined]"},
      {"{{ 1e16 }}|{{ 1e15 }}|{{ 0.0001 }}|{{ 1e-5 }}|{{ 0.1 + 0.2 }}|{{ -0.0 }}",
       "1e+16|1000000000000000.0|0.0001|1e-05|0.30000000000000004|-0.0"},
      {R"({{ ["it's", 'a"b\'', '\t\x7f\u00a0é\u200b'] }})", R"(["it's", 'a"b\'', '\t\x7f\xa0é\u200b'])"},
      {"{{ '%s %r %d%%' % (z, 'a', n) }}|{{ '{}{{{a}}}'.format(1, a=2) }}|{{ '<%s>' | format(n) }}",
       "None 'a' 3%|1{2}|<3>"},
  });
}

TEST(Jinja, ComputesWithJinjasPrecedence) {
  expect_texts({
      {"{{ 1 + 2 * 3 }}|{{ 2 ** 3 ** 2 }}|{{ -2 ** 2 }}|{{ 2 * 3 ~ 4 }}|{{ -n | abs }}", "7|64|4|64|3"},
      {"{{ -7 // 2 }}|{{ -7 % 3 }}|{{ 7 / 2 }}|{{ 7.5 // -2 }}|{{ 7.5 % -2 }}|{{ 2 ** -1 }}|{{ true + 1 }}",
       "-4|2|3.5|-4.0|-0.5|0.5|2"},
      {"{{ 'a' + ' b ' | trim + 'c' }}|{{ 1 ~ l | length }}|{{ not n == 4 }}|{{ not z is none }}", "abc|14|True|False"},
      {"{{ 1 < n <= 3 }}|{{ 1 == 1.0 }}|{{ [1, 2] < [1, 3] }}|{{ (1,) == [1] }}|{{ d == dict(d) }}",
       "True|True|True|False|True"},
      {"{{ z or 'a' }}|{{ 0 and u.x }}|{{ 'a' if z }}|{{ 'a' if z else 'b' if n else 'c' }}", "a|0||b"},
      {"{{ '日' in s }}|{{ 'b' in d }}|{{ 4 not in l }}|{{ 'ab' * 2 }}|{{ [0] * 2 + [1] }}",
       "True|True|True|abab|[0, 0, 1]"},
      {"{{ '<' + d.a | safe + '&' }}|{{ '<' ~ d.a | safe }}|{{ d.a | e }}", "&lt;<é>&amp;|<<é>|&lt;é&gt;"},
  });
}

TEST(Jinja, IndexesAndSlices) {
  expect_texts({
      {"{{ l[-1] }}|{{ l[9] }}|{{ l[1:] }}|{{ l[::-1] }}|{{ l[-9:9:2] }}|{{ l[2:0:-1] }}|{{ l[z:1] }}",
       "1||[1, 2, 1]|[1, 2, 1, 3]|[3, 2]|[2, 1]|[3]"},
      {"{{ s[5] }}|{{ s[-2] }}|{{ s[8:10] }}|{{ s[-2::-3] }}|{{ s | length }}", "ß|🙂|日本|🙂日ßt|13"},
      {"{{ d['items'] }}|{{ d.items is callable }}|{{ {}['items'] is defined }}|{{ d.pop is defined }}",
       "[True, None]|True|True|False"},
      {"{{ range(n) | list }}|{{ range(9, 0, -4) | list }}|{{ range(5)[-1] }}", "[0, 1, 2]|[9, 5, 1]|4"},
  });
}

TEST(Jinja, TreatsUndefinedAsJinjaDoes) {
  expect_texts({
      {"{{ u }}|{{ u | length }}|{{ u | list }}|{{ 1 in u }}|{{ u == v }}|{{ u ~ 1 }}|{{ z.x }}|{{ d.x | d(1) }}",
       "|0|[]|False|True|1||1"},
      {"{{ u is iterable }}|{{ z is iterable }}|{{ z | default(1) }}|{{ z | default(1, true) }}|{{ z | select | list "
       "}}",
       "True|False|None|1|[]"},
  });
}

TEST(Jinja, Loops) {
  expect_texts({
      {"{% for x in 'ab' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}",
       "(1, 0, 2, 1, 2)(2, 1, 1, 0, 2)"},
      {"{% for x in l if x != 2 %}{{ loop.previtem }}<{{ x }}>{{ loop.nextitem }}{{ ',' if not loop.last }}{% endfor "
       "%}",
       "<3>1,3<1>1,1<1>"},
      {"{% for x in l | sort %}{{ loop.cycle('a', 'b') }}{{ x if loop.changed(x) }}{{ '!' if loop.first }}{% endfor %}",
       "a1!ba2b3"},
      {"{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
       "b=1.0;a=<é>;items=[True, None];baitems"},
      {"{% for x in l %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}", "3"},
      {"{% for x in u %}a{% else %}b{% endfor %}{% for x in l %}{% break %}{% else %}c{% endfor %}", "bc"},
      {"{% set ns = namespace(go=true) %}{% for x in l if ns.go %}{{ x }}{% set ns.go = x > 1 %}{% endfor %}", "31"},
  });
}

TEST(Jinja, ScopesVariables) {
  expect_texts({
      {"{% for x in l %}{{ n }}{% set n = x %}{{ n }}{% endfor %}{{ n }}{{ x }}", "333132313"},
      {"{% if n %}{% set a, (b, c) = 1, 'xy' %}{% endif %}{{ a, b, c }}{% set n = n + 1 %}{{ n }}", "(1, 'x', 'y')4"},
      {"{% for x in [1] %}({{ n }}){% endfor %}{% set n = 4 %}{{ n }}", "()4"},
      {"{% set ns = namespace({'a': 0}) %}{% for x in l %}{% set ns.a, ns.b = ns.a + x, x %}{% endfor %}{{ ns.a, ns.b "
       "}}",
       "(7, 1)"},
      {"{% set a | upper %}x{% set n = 0 %}{% endset %}{{ a, n }}{% filter trim | title %} ab {% endfilter %}",
       "('X', 3)Ab"},
      {"{% generation %}{{ n }}{% set n = 0 %}{% endgeneration %}{{ n }}", "33"},
      {"{% set a = 'x' * 2000 + 'a' %}{% set b, c = a + 'b', a + 'c' %}{{ a[-2:], b[-2:], c[-2:] }}",
       "('xa', 'ab', 'ac')"},
  });
}

TEST(Jinja, CallsMacros) {
  expect_texts({
      {"{% macro f(a, b=a + 1, c=0) %}{{ a, b, c }}{% endmacro %}{{ f(1) ~ f(1, c=2) ~ f(**{'a': 5}) }}",
       "(1, 2, 0)(1, 2, 2)(5, 6, 0)"},
      {"{% macro f(k) %}{% for i in range(k) %}{{ f(i) }}{{ k }}{% endfor %}{% endmacro %}{{ f(3) }}", "3132123"},
      {"{% macro f(a) %}{{ a is defined, x, y }}{% endmacro %}{% set y = 1 %}{% for x in [1] %}{{ f() }}{% endfor %}",
       "(False, Undefined, 1)"},
  });
}

TEST(Jinja, HasMethods) {
  expect_texts({
      {R"({{ s.strip() }}|{{ s.lstrip(' S').rstrip('\n🙂') }}|{{ s.split() }}|{{ s.split(None, 1) }})",
       R"(Straße 日本 🙂|traße 日本 |['Straße', '日本', '🙂']|['Straße', '日本 🙂\n'])"},
      {R"({{ 'a,b,,c'.split(',') }}|{{ 'a,b,c'.rsplit(',', 1) }}|{{ 'a\r\nb\n'.splitlines() }})",
       "['a', 'b', '', 'c']|['a,b', 'c']|['a', 'b']"},
      {"{{ s.find('本') }}|{{ s.rfind(' ') }}|{{ s.find('S', 2) }}|{{ s.count(' ') }}|{{ 'a=b=c'.rpartition('=') }}",
       "9|10|-1|3|('a=b', '=', 'c')"},
      {"{{ s.startswith(('x', ' S')) }}|{{ s.endswith('x') }}|{{ 'ab'.removeprefix('a') }}|{{ '-'.join('ab') }}",
       "True|False|b|a-b"},
      {R"({{ 'straße ﬁn'.upper() }}|{{ 'ΟΔΟΣ İ'.lower() }}|{{ "it's éA".title() }}|{{ 'éA b'.capitalize() }})",
       "STRASSE FIN|οδος i̇|It'S Éa|Éa b"},
      {"{{ 'aaa'.replace('a', 'b', 2) }}|{{ 'é日'.replace('', '-') }}|{{ '12'.isdigit() }}|{{ ''.isspace() }}",
       "bba|-é-日-|True|False"},
      {"{{ d.get('b') }}|{{ d.get('x') }}|{{ d.get('x', 1) }}|{{ d.keys() | list }}|{{ l.index(2) }}|{{ l.count(1) }}",
       "1.0|None|1|['b', 'a', 'items']|2|2"},
  });
}

TEST(Jinja, HasFilters) {
  expect_texts({
      {"{{ l | sort(reverse=true) }}|{{ l | unique | list }}|{{ l | min }}|{{ l | max }}|{{ l | sum }}",
       "[3, 2, 1, 1]|[3, 1, 2]|1|3|7"},
      {"{{ l | first }}|{{ l | last }}|{{ [] | first }}|{{ l | reverse | join('-') }}|{{ 'é日' | reverse }}",
       "3|1||1-2-1-3|日é"},
      {"{{ ['b', 'A', 'a'] | sort }}|{{ d | dictsort | first }}|{{ d | items | map('first') | list }}",
       "['A', 'a', 'b']|('a', '<é>')|['b', 'a', 'items']"},
      {"{{ l | select('odd') | list }}|{{ l | reject('>', 1) | list }}|{{ [0, 1] | select | list }}",
       "[3, 1, 1]|[1, 1]|[1]"},
      {"{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | list }}", "['U']"},
      {"{{ messages | rejectattr('calls') | join(',', 'role') }}|{{ [l] | sum(attribute='0') }}", "system,user|3"},
      {"{% set g = l | select('none') %}{{ 'true' if g }}{% set g = l | select %}{{ g | first, g | list, g | list }}",
       "true(3, [1, 2, 1], [])"},
      {"{{ ' 12 ' | int }}|{{ '1.9' | int }}|{{ 'x' | int(7) }}|{{ '1e3' | float }}|{{ 2.5 | round }}|{{ 2.675 | "
       "round(2) }}",
       "12|1|7|1000.0|2.0|2.67"},
      {R"({{ z | trim }}|{{ z | string | upper }}|{{ "it's a-b" | title }}|{{ 1.5 | replace('.', ',') }})",
       "None|NONE|It's A-B|1,5"},
      {R"({{ 'a\n\nb' | indent(2) }}|{{ 'a\n\nb' | indent('>', true, true) }})", "a\n\n  b|>a\n>\n>b"},
  });
}

TEST(Jinja, HasTests) {
  expect_texts({
      {"{{ true is number }}|{{ true is integer }}|{{ 1 is true }}|{{ d is mapping }}|{{ s is sequence }}",
       "True|False|False|True|True"},
      {"{{ n is divisibleby 3 }}|{{ n is not in l }}|{{ z is sameas none }}|{{ 'a' is lower }}|{{ n is ge(4) }}",
       "True|False|True|True|False"},
  });
}

TEST(Jinja, WritesJson) {
  expect_texts({
      {R"({{ d | tojson }}|{{ huge | tojson }}|{{ '"\\\n\x01\x7f' | tojson }})",
       "{\"b\": 1.0, \"a\": \"<é>\", \"items\": [true, null]}|18446744073709551615|\"\\\"\\\\\\n\\u0001\177\""},
      {"{{ d | tojson(sort_keys=true, separators=(',', ':')) }}|{{ 'é🙂' | tojson(ensure_ascii=true) }}",
       R"({"a":"<é>","b":1.0,"items":[true,null]}|"\u00e9\ud83d\ude42")"},
      {"{{ {1: [], none: [{}, (1e-7,)]} | tojson(indent=2) }}",
       "{\n  \"1\": [],\n  \"null\": [\n    {},\n    [\n      1e-07\n    ]\n  ]\n}"},
  });
}

TEST(Jinja, AlwaysTellsTheSameTime) {
  expect_texts({
      {"{{ strftime_now('%d %b %Y, %A %-d %B %H:%M:%S %%') }}", "01 Jan 1970, Thursday 1 January 00:00:00 %"},
  });
}

TEST(Jinja, FindsTheTurnOfEachMessage) {
  const std::string say = " %}<{{ m.content }}>{% endfor %}";
  expect_turns({
      {"é{% for m in messages" + say + "!", "<S>|<U>|<A>"},
      {"{% set messages = messages[1:] %}{% for m in messages" + say, "|<U>|<A>"},
      {"{% for m in [{'content': 'x'}] + messages[::-2]" + say, "<S>||<A>"},
      {"{% for m in messages | rejectattr('calls') if m.role != 'user'" + say, "<S>||"},
      {"{% for m in [dict(messages[0])]" + say, "||"},
      {"{% for m in messages %}{{ m.content }}{% if loop.index == 2 %}{% break %}{% endif %}.{% endfor %}", "S.|U|"},
      // The last loop that writes something counts, unless it is within another turn.
      {"{% for m in messages" + say + "{% for m in messages %}{{ 'x' if loop.first }}{% endfor %}", "x|<U>|<A>"},
      {"{% for a in messages[:2] %}{% for m in messages[::2]" + say + "{% endfor %}", "<S><A>|<S><A>|<A>"},
      {"{% macro f(m) %}{{ m.content }}{% endmacro %}{% for m in messages %}{{ f(m) }}{% endfor %}", "S|U|A"},
      {"{% macro f() %}{% for m in messages" + say + "{% endmacro %}{{ f() }}", "||"},
      {"{% set all %}{% for m in messages" + say + "{% endset %}{{ all }}", "||"},
      {"{% for i in range(3) %}{{ messages[i].content }}{% endfor %}", "||"},
  });
}

TEST(Jinja, RefusesBadSyntaxWithItsLine) {
  expect_refusals({
      {"\n\n{{ 1 + }}", "line 3: expected an expression, found '}}'"},
      {"{% if n %}\n{% endfor %}", "line 2: the tag 'endfor' is out of place"},
      {"{% for x in l %}", "expected 'endfor', found the end"},
      {"{% set a b = 1 %}", "unexpected 'b' after a target"},
      {"{% break %}", "'break' is not directly in a loop"},
      {"{{ n", "expected '}}', found the end"},
      {"{{ 'a\n }}", "a string from line 1 is not closed"},
      {"{# a", "a comment is not closed"},
      {"{% raw %}", "'raw' is not closed"},
      {"{{ '\\ud800' }}", "is not a character"},
      {"a\n\xff", "line 2: the template is not UTF-8"},
  });
}

TEST(Jinja, RefusesByNameWhatItLacks) {
  expect_refusals({
      {"\n{% include 'file' %}", "line 2: the tag 'include' is not supported"},
      {"{% import 'file' as f %}", "'import'"},
      {"{% extends 'file' %}", "'extends'"},
      {"{% for x in l recursive %}{% endfor %}", "'recursive'"},
      {"{% macro f() %}{{ varargs }}{% endmacro %}", "'varargs'"},
      {"\n{{ s\n | wordwrap }}", "line 3: the filter 'wordwrap' is not supported"},
      {"{{ l | select('escaped') | list }}", "the test 'escaped' is not supported"},
      {"{{ s.zfill(2) }}", "the method 'zfill' of a string is not supported"},
      {"{{ l.append(1) }}", "the method 'append' is refused"},
      {"{{ '%5s' % n }}", "the format \"%5\" is not supported"},
      {"{{ l | select }}", "a generator cannot be printed"},
  });
  expect_texts({{"{% if z %}{{ s | wordwrap is escaped }}{% endif %}", ""}});
}

TEST(Jinja, FailsWherePythonDoes) {
  expect_refusals({
      {"\n{{ raise_exception('Take turns, ' ~ n) }}", "line 2: Take turns, 3"},
      {"{{ u.x }}", "the undefined 'u' has no attribute 'x'"},
      {"{{ 'a' + z }}", "none cannot be added to a string"},
      {"{{ n < 'a' }}", "an integer cannot be compared with a string"},
      {"{% for x in z %}{% endfor %}", "expected something to loop over, found none"},
      {"{% set a, b = l %}", "expected 2 values to unpack, found 4"},
      {"{% set d.a = 1 %}", "expected a namespace, found a dict"},
      {"{{ d.x | tojson }}", "the undefined 'x' has no form in JSON"},
      {"{{ s | trim(side=1) }}", "'trim' has no parameter 'side'"},
      {"{{ n % 0 }}", "division by zero"},
  });
}

TEST(Jinja, LimitsNesting) {
  const std::string deep_list =
      "{% set ns = namespace(a=[]) %}{% for i in range(99999) %}{% set ns.a = [ns.a] %}{% endfor %}";
  expect_refusals({
      {"{{ " + times(9999, "(") + " }}", "nested past the limit of 100"},
      {"{{ " + times(9999, "not ") + " }}", "nested past the limit of 100"},
      {"{{ " + times(9999, "-") + "1 }}", "nested past the limit of 100"},
      {times(9999, "{% if n %}"), "nested past the limit of 100"},
      {"{{ s" + times(99999, "|trim") + " }}", "nested past the limit of 512"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested past the limit of 512"},
      {deep_list + "{{ ns.a }}", "nested past the limit of 512"},
      {deep_list + "{{ ns.a | tojson }}", "nested past the limit of 512"},
      {deep_list + "{{ ns.a == ns.a[0] }}", "nested past the limit of 512"},
  });
  EXPECT_THROW(Template("").render({{"deep", Json::parse(times(600, "[") + times(600, "]"))}}), Error);
  expect_texts({{"{% if z %}" + times(999, "{% elif z %}") + "{% endif %}{{ 0" + times(999, " + 1") + " }}", "999"}});
}

TEST(Jinja, LimitsWorkAndSize) {
  const std::string often = "{% set a = 'x' * 1000000 %}{% for i in range(99999) %}";
  expect_refusals({
      {often + "{{ '' if 'y' in a }}{% endfor %}", "limit of work"},
      {often + "{{ a }}{% endfor %}", "the output or a value is past the limit"},
      {"{% set a = 'x' * 2 ** 40 %}", "the output or a value is past the limit"},
      {"{% set a = ('x' * 30000000) | list %}", "limit of memory"},
      {"{{ range(100001) }}", "a range is past the limit"},
      {"{{ 2 ** 63 }}", "past the limit of 64 bits"},
  });
}

// Copying all that was gathered at each turn would be far past the limits, and so would this output for a short chat.
TEST(Jinja, RendersLongChatsWithinItsLimits) {
  const Template gathers(
      "{% set ns = namespace(text='', seen=[]) %}"
      "{% for m in messages %}{% set ns.text, ns.seen = ns.text + m | trim + '.', ns.seen + [m] %}{% endfor %}"
      "{% for m in ns.seen %}{{ m * 6 }}{% endfor %}{{ ns.text }}");
  const Rendering rendering = gathers.render({{"messages", std::vector(10'000, std::string(1000, 'x'))}});
  EXPECT_EQ(rendering.text.size(), 70'010'000);
  EXPECT_EQ(rendering.turns.back().end, 60'000'000);
}

}  // namespace
}  // namespace gradloom::text
