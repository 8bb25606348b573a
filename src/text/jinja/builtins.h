// The filters, tests, methods and functions that a template can call.
#pragma once

#include <array>

#include "text/jinja/workspace.h"

namespace gradloom::text::jinja {

struct Call {
  // The arguments for parameters of these names. One that was left out is absent.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(Names... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_to(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  void bind_to(std::span<const std::string_view> names, std::span<Value> values) const;
  // For what takes no argument.
  const Value& only_self() const;
  // For what takes one, which it needs.
  const Value& only_argument() const;

  Workspace& space;
  std::string_view name;
  Value self;  // What is filtered or tested, or whose method this is.
  Items positional;
  std::span<const Entry> keywords;
};

struct Builtin {
  std::string_view name;
  Value (*run)(const Call&);
};

struct Method {
  const Builtin* builtin;
  Value self;
};

// Each gives null for a name that it lacks.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_function(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

// The sandbox hides such a method, as it does a list's `append`.
bool changes_its_object(const Builtin& method);

}  // namespace gradloom::text::jinja
