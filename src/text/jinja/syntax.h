// A parsed template. Its variables are already numbered, and its filters and tests looked up.
#pragma once

#include <deque>
#include <variant>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/lexer.h"
#include "text/jinja/operators.h"

namespace gradloom::text::jinja {

struct Statement;
using Statements = std::vector<Statement>;

// Statements with variables of their own. An `if` has none.
struct Scope {
  std::vector<int> locals;  // The slots that it may set.
  Statements statements;
};

struct Expression {
  // The comments give the operands. One that the template leaves out is null.
  enum class Form {
    kConstant,
    kVariable,
    kList,
    kTuple,
    kDict,         // key, value, key, value...
    kAttribute,    // object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // callee, arguments...
    kFilter,       // value, arguments...
    kTest,         // value, arguments...
    kNegative,     // number
    kPositive,     // number
    kNot,          // value
    kAnd,          // left, right
    kOr,           // left, right
    kOperators,    // first, and one more for each operator
    kComparisons,  // likewise, as in `a < b < c`
    kConditional,  // condition, then, else
    kCapture,      // the text of a `set` or `filter` block
  };

  Form form;
  int line;
  std::vector<const Expression*> operands;
  std::vector<Operator> operators;
  std::vector<std::string_view> keywords;  // The names of the last arguments. That of `**dict` is empty.
  std::string_view name;                   // Of a variable, an attribute, a filter or a test.
  Value constant;
  int slot = -1;
  const Builtin* builtin = nullptr;  // It is null if we lack the filter or the test.
  const Scope* scope = nullptr;
};

struct Output {
  const Expression* value;
};

struct Assignment {
  // A variable, an attribute of a variable, or a tuple of targets.
  const Expression* target;
  const Expression* value;
};

struct Branch {
  const Expression* condition;  // It is null for `else`.
  Statements statements;
};
using Branches = std::vector<Branch>;

struct ForLoop {
  const Expression* sequence = nullptr;
  const Expression* target = nullptr;
  int loop_slot = -1;
  Scope body;
  Scope otherwise;
  // The filter may look ahead while the body runs, so it has the loop's variables once more.
  const Expression* filter = nullptr;
  const Expression* filter_target = nullptr;
  Scope filter_scope;
};

struct Macro {
  std::string_view name;
  int slot = -1;
  std::vector<std::string_view> parameters;  // Their slots are the first locals of the body.
  std::vector<const Expression*> defaults;
  Scope body;
};

enum class Jump { kNone, kBreak, kContinue };

struct Statement {
  std::variant<Output, Assignment, Branches, ForLoop, Macro, Scope, Jump> node;
};

// Where one scope keeps one name. Until the scope sets it, the name means what it does in the scope around.
struct Slot {
  std::string_view name;
  int outer;  // It is -1 at the top.
  // If a scope sets a name before it reads it, and no scope around mentions it, Jinja never looks among the variables
  // of the rendering. That shows in a loop or a macro which reads the name earlier.
  bool starts_undefined = false;
};

struct Syntax {
  Scope top;
  std::vector<Slot> slots;
  // What the nodes point at. Expressions lie side by side, so that destroying a long chain does not recurse.
  std::vector<Token> tokens;
  std::deque<Expression> expressions;
  std::deque<Scope> captures;
  std::deque<std::vector<Value>> constants;
};

// Fails with the line.
Syntax parse(std::string_view source);

}  // namespace gradloom::text::jinja
