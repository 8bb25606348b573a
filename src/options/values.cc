// From an option's text to its value.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "options/row.h"

namespace gradloom {
namespace options {
namespace {

template <class T>
std::optional<T> number_in(std::string_view text) {
  T number = 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

template <class T>
T parse_integer(const std::string& text) {
  if (const std::optional<T> whole = number_in<T>(text)) return *whole;
  const double real = number_in<double>(text).value_or(NAN);  // such as 1e6
  const bool is_whole = real == std::floor(real) && std::abs(real) < 0x1p53;
  require(is_whole && std::in_range<T>(static_cast<std::int64_t>(real)), "a whole number{}",
          is_whole ? " that is in range" : "");
  return static_cast<T>(real);
}

template <class T>
void parse(const Row& row, const std::string& text, T& value) {
  const bool has_choices = std::string_view(row.value).find('|') != std::string_view::npos;
  if constexpr (std::is_same_v<T, bool> || std::is_enum_v<T>) {
    value = static_cast<T>(parse_choice(text, has_choices ? row.value : "false|true"));
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = has_choices ? split(row.value, '|')[parse_choice(text, row.value)] : text;
  } else {
    if constexpr (std::is_integral_v<T>) value = parse_integer<T>(text);
    if constexpr (std::is_floating_point_v<T>) value = parse_real(text);
    require(!row.traits.is_positive || value > 0, "a number above 0");
  }
}

template <class T>
void parse(const Row& row, const std::string& text, std::optional<T>& value) {
  parse(row, text, value.emplace());
}

template <class T>
void parse(const Row& row, const std::string& text, std::vector<T>& values) {
  parse(row, text, values.emplace_back());
}

}  // namespace

void parse_into(const Row& row, const Strings& items) {
  const auto into = [&]<class T>(const T& field) {
    if constexpr (std::is_same_v<T, Setter>) {
      field(items);
    } else {
      for (const std::string& item : items) parse(row, item, *field);
    }
  };
  std::visit(into, row.field);
}

double parse_real(const std::string& text) {
  const std::optional<double> number = number_in<double>(text);
  if (!number) throw UsageError("a number");
  return *number;
}

size_t parse_choice(const std::string& word, std::string_view choices) {
  const Strings words = split(choices, '|');
  const auto found = std::ranges::find(words, in_lower_case(word));
  require(found != words.end(), "one of {}", join(words));
  return found - words.begin();
}

std::int64_t parse_size(const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},     {"b", 1},     {"k", 1e3},      {"m", 1e6},      {"g", 1e9},      {"kb", 1e3},    {"mb", 1e6},
      {"gb", 1e9}, {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const size_t digits = text.find_last_of("0123456789.") + 1;
  const std::optional<double> number = number_in<double>(text.substr(0, digits));
  const auto unit = kUnits.find(in_lower_case(text.substr(std::min(text.find_first_not_of(' ', digits), text.size()))));
  if (!number || unit == kUnits.end()) throw UsageError("a size such as 600MiB or 2GB");
  return std::llround(std::clamp(*number * unit->second, 0.0, 0x1p62));
}

std::pair<std::string, std::optional<std::int64_t>> parse_sample_axis(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::string word = equals == std::string::npos ? "" : text.substr(equals + 1);
  const std::optional<std::uint8_t> axis = number_in<std::uint8_t>(word);
  require(equals != 0 && (axis || word == "none"), "NAME=AXIS, counted from 0, or NAME=none");
  return {text.substr(0, equals), axis};
}

Strings split(std::string_view text, char separator) {
  Strings parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  if (parts.empty()) parts.emplace_back();
  return parts;
}

}  // namespace options

void parse_layout(const std::string& text, Parallel& parallel) {
  std::map<std::string, int*> unset = {
      {"data", &parallel.data}, {"tensor", &parallel.tensor}, {"pipeline", &parallel.pipeline}};
  for (const auto& [name, count] : unset) *count = 1;
  for (const std::string& item : options::split(text, ',')) {
    const options::Strings sides = options::split(item, '=');
    const auto axis = unset.extract(sides[0]);
    const std::optional<int> count = sides.size() == 2 ? options::number_in<int>(sides[1]) : std::nullopt;
    require(axis && count, "data=D, tensor=T or pipeline=P, each at most once, and not '{}'", item);
    *axis.mapped() = count.value_or(1);
  }
}

}  // namespace gradloom
