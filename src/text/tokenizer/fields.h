// Reading the fields of tokenizer.json.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace gradloom::text::tokenizer {

using Json = nlohmann::json;

// Null if the object lacks it.
const Json& field(const Json& object, const char* name);

const Json::array_t& list_field(const Json& object, const char* name);
const std::string& text_field(const Json& object, const char* name);
std::string text_field(const Json& object, const char* name, const char* otherwise);
std::string character_field(const Json& object, const char* name);
bool flag_field(const Json& object, const char* name, bool otherwise);

// An id or a count.
std::int32_t whole_number(const Json& value);

// The steps of a normalizer, pre-tokenizer, post-processor or decoder, with each Sequence replaced by the items of its
// field `list`. Null has none.
std::vector<const Json*> steps_of(const Json& part, const char* list);

}  // namespace gradloom::text::tokenizer
