#include "text/tokenizer/fields.h"

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace gradloom::text::tokenizer {

const Json& field(const Json& object, const char* name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

const Json::array_t& list_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  check(value.is_array(), "'{}' must be a list", name);
  return value.get_ref<const Json::array_t&>();
}

const std::string& text_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  check(value.is_string(), "'{}' must be a string", name);
  return value.get_ref<const std::string&>();
}

std::string text_field(const Json& object, const char* name, const char* otherwise) {
  return field(object, name).is_null() ? otherwise : text_field(object, name);
}

std::string character_field(const Json& object, const char* name) {
  const std::string& text = text_field(object, name);
  check(!text.empty() && next_character(text, 0) == text.size(), "'{}' must be one character", name);
  return text;
}

bool flag_field(const Json& object, const char* name, bool otherwise) {
  const Json& value = field(object, name);
  check(value.is_null() || value.is_boolean(), "'{}' must be true or false", name);
  return value.is_null() ? otherwise : value.get<bool>();
}

std::int32_t whole_number(const Json& value) {
  constexpr std::uint64_t kLargest = 1 << 30;
  check(value.is_number_unsigned() && value.get<std::uint64_t>() <= kLargest,
        "an id or a count must be a whole number from 0 to {}", kLargest);
  return value.get<std::int32_t>();
}

std::vector<const Json*> steps_of(const Json& part, const char* list) {
  constexpr size_t kMostSteps = 64;
  std::vector<const Json*> steps, pending;
  if (!part.is_null()) pending.push_back(&part);
  while (!pending.empty()) {
    const Json* step = pending.back();
    pending.pop_back();
    if (text_field(*step, "type") == "Sequence") {
      const Json::array_t& items = list_field(*step, list);
      for (auto item = items.rbegin(); item != items.rend(); ++item) pending.push_back(&*item);
    } else {
      steps.push_back(step);
    }
  }
  check(steps.size() <= kMostSteps, "there are more than {} {}", kMostSteps, list);
  return steps;
}

}  // namespace gradloom::text::tokenizer
