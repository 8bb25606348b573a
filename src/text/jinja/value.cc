#include "text/jinja/value.h"

#include "base/error.h"

namespace gradloom::text::jinja {

bool Value::truth() const {
  switch (kind) {
    case Kind::kAbsent:
    case Kind::kUndefined:
    case Kind::kNone: return false;
    case Kind::kBool:
    case Kind::kInteger: return integer != 0;
    case Kind::kFloat: return real != 0;
    case Kind::kString:
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kView:
    case Kind::kRange:
    case Kind::kDict: return size != 0;
    default: return true;
  }
}

int64_t Value::as_integer() const {
  if (!is_integral()) unexpected("an integer");
  return integer;
}

double Value::as_float() const {
  if (!is_number()) unexpected("a number");
  return is(Kind::kFloat) ? real : static_cast<double>(integer);
}

std::string_view Value::as_string() const {
  if (!is(Kind::kString)) unexpected("a string");
  return text();
}

void Value::unexpected(std::string_view expected) const { fail("expected {}, found {}", expected, describe(*this)); }

std::string describe(const Value& value) {
  switch (value.kind) {
    case Kind::kAbsent: break;
    case Kind::kUndefined: return strf("the undefined '{}'", value.text());
    case Kind::kNone: return "none";
    case Kind::kBool: return "a bool";
    case Kind::kInteger: return "an integer";
    case Kind::kUnsigned: return "an integer past 63 bits";
    case Kind::kFloat: return "a float";
    case Kind::kString: return "a string";
    case Kind::kList: return "a list";
    case Kind::kTuple: return "a tuple";
    case Kind::kView: return "a view of a dict";
    case Kind::kRange: return "a range";
    case Kind::kDict: return "a dict";
    case Kind::kGenerator: return "a generator";
    case Kind::kNamespace: return "a namespace";
    case Kind::kLoop: return "a loop";
    case Kind::kMacro: return "a macro";
    case Kind::kFunction: return "a function";
    case Kind::kMethod: return "a method";
  }
  return "no argument";
}

}  // namespace gradloom::text::jinja
