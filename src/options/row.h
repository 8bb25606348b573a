// A row of the table of options, bound to the field of a Request that it sets.
#pragma once

#include <variant>

#include "gradloom/request.h"

namespace gradloom::options {

using Strings = std::vector<std::string>;

// For an option that is more than one plain field.
using Setter = std::function<void(const Strings& items)>;

// The field's type says how the value is read. An enumeration or a bool takes the position of its word in the choices.
using Field =
    std::variant<Setter, bool*, std::optional<bool>*, int*, std::int64_t*, std::uint64_t*, std::optional<std::int64_t>*,
                 double*, std::optional<double>*, std::string*, std::optional<std::string>*, Strings*,
                 std::vector<std::int64_t>*, std::vector<double>*, Precision*, LayerMode*>;

// What a resumed run does about an option.
enum class Resume : std::uint8_t {
  kAsSection,
  kMayChange,
  kStored,  // a checkpoint stores the field, and it must stay
  kEffect,  // it must stay, and a checkpoint stores it in a form of its own, or stores what comes of it
};

// What only some rows have.
struct Traits {
  std::uint32_t uses = 0;  // instead of the section's
  Resume resume = Resume::kAsSection;
  bool is_positive = false;
  bool is_list = false;           // which lists of numbers are anyway
  bool repeats = false;           // which lists of texts do anyway
  const char* implied = nullptr;  // the value if it is left out
  const char* needs = nullptr;
  Strings excludes;
  const char* alias = "";
};

struct Row {
  const char* name;
  const char* value;  // empty for a flag
  Field field;
  const char* help;
  Traits traits = {};
  const char* section = nullptr;
};

// Each row has its section, and the `uses` and `resume` of its traits, filled in.
std::vector<Row> table_of(Request& request);

// These fail with a UsageError that gives only what was expected, for the caller to add the option and its value.
void parse_into(const Row& row, const Strings& items);
double parse_real(const std::string& text);
// Its position among choices such as "a|b|c", whatever its letter case.
size_t parse_choice(const std::string& word, std::string_view choices);
// Such as 600MiB.
std::int64_t parse_size(const std::string& text);
std::pair<std::string, std::optional<std::int64_t>> parse_sample_axis(const std::string& text);

// Sets the options that the items KEY=VALUE name.
void set_items(Request& request, const Strings& items);

Strings split(std::string_view text, char separator);

}  // namespace gradloom::options
