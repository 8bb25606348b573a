#include "text/jinja/template.h"

#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/jinja/interpreter.h"

namespace gradloom::text {
namespace jinja {
namespace {

using Json = nlohmann::ordered_json;

// Its strings point into the JSON.
Value from_json(Workspace& space, const Json& json) {
  const Workspace::Level level(space);
  if (json.is_string()) {
    const std::string_view text = json.get_ref<const std::string&>();
    space.admit(std::ssize(text));
    return text;
  }
  if (json.is_array()) {
    space.admit(sizeof(Value) * json.size());
    const std::span<Value> items = space.allocate<Value>(json.size());
    for (size_t i = 0; i < items.size(); ++i) items[i] = from_json(space, json[i]);
    return {Kind::kList, items.data(), std::ssize(items)};
  }
  if (json.is_object()) {
    space.admit(sizeof(Entry) * json.size());
    const std::span<Entry> entries = space.allocate<Entry>(json.size());
    auto next = entries.begin();
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      space.admit(std::ssize(key));
      *next++ = {std::string_view(key), from_json(space, value)};
    }
    return {Kind::kDict, entries.data(), std::ssize(entries)};
  }
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (!json.is_number()) return Value::none();
  Value number = json.get<int64_t>();
  if (json.is_number_unsigned() && number.integer < 0) number.kind = Kind::kUnsigned;
  return number;
}

// Tells each item of the list which one it is, and returns how many there are.
int64_t number_messages(const Value& messages) {
  if (!messages.is(Kind::kList)) return 0;
  for (int32_t i = 0; i < messages.size; ++i) (&messages.target<Value>())[i].message = i;
  return messages.size;
}

}  // namespace
}  // namespace jinja

struct Template::Tree {
  explicit Tree(std::string_view source) : syntax(jinja::parse(source)), initial_slots(syntax.slots.size()) {
    for (size_t i = 0; i < syntax.slots.size(); ++i) {
      const auto [name, outer, starts_undefined] = syntax.slots[i];
      if (outer >= 0 || starts_undefined) continue;
      const jinja::Builtin* function = jinja::find_function(name);
      initial_slots[i] = function ? jinja::Value(jinja::Kind::kFunction, function) : jinja::Value::undefined(name);
      top_slots[name] = i;
    }
  }

  jinja::Syntax syntax;
  std::vector<jinja::Value> initial_slots;
  std::map<std::string_view, size_t> top_slots;
};

Template::Template(std::string_view source) : tree_(std::make_shared<const Tree>(source)) {}

Rendering Template::render(const nlohmann::ordered_json& variables, int64_t today) const {
  check(variables.is_object(), "the variables of a template must be an object");
  jinja::Workspace space;
  space.today = today;
  std::vector<jinja::Value> slots = tree_->initial_slots;
  int64_t messages = 0;
  for (const auto& [name, json] : variables.get_ref<const jinja::Json::object_t&>()) {
    const jinja::Value value = jinja::from_json(space, json);
    if (name == "messages") messages = jinja::number_messages(value);
    if (const auto slot = tree_->top_slots.find(name); slot != tree_->top_slots.end()) slots[slot->second] = value;
  }
  std::vector<Interval> turns = jinja::interpret(tree_->syntax, space, std::move(slots), messages);
  return {space.take_output(), std::move(turns)};
}

}  // namespace gradloom::text
