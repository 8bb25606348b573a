#include "text/jinja/builtins.h"

#include <algorithm>

#include "base/error.h"

namespace gradloom::text::jinja {

void Call::bind_to(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) fail("'{}' takes at most {} arguments", name, names.size());
  std::ranges::copy(positional, values.begin());
  for (const auto& [key, value] : keywords) {
    space.spend(std::ssize(names) * (1 + key.size));
    const size_t index = std::ranges::find(names, key.text()) - names.begin();
    check(index < names.size(), "'{}' has no parameter '{}'", name, key.text());
    check(values[index].is(Kind::kAbsent), "'{}' is given '{}' twice", name, key.text());
    values[index] = value;
  }
}

const Value& Call::only_self() const {
  if (!positional.empty() || !keywords.empty()) fail("'{}' takes no argument", name);
  return self;
}

const Value& Call::only_argument() const {
  if (positional.size() != 1 || !keywords.empty()) fail("'{}' takes one argument", name);
  return positional[0];
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

}  // namespace gradloom::text::jinja
