#include "text/jinja/interpreter.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "text/jinja/collections.h"
#include "text/jinja/print.h"

namespace gradloom::text::jinja {
namespace {

// What the variable `loop` points at.
struct LoopState {
  const ForLoop* syntax;
  // Jinja filters an item only when it is needed, so the filter sees what the body has done. These two are for that.
  Items unfiltered;
  Value* kept = nullptr;
  Value items;  // A list or a range, of those that are known to be in the loop.
  int64_t index = 0;
  Value last_changed;
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<Entry> keywords;
};

class Interpreter {
 public:
  Interpreter(const Syntax& syntax, Workspace& space, std::vector<Value> slots, int64_t messages)
      : syntax_(syntax), space_(space), slots_(std::move(slots)), turns_(messages), turn_depths_(messages, INT_MAX) {}

  std::vector<Interval> run() {
    try {
      execute(syntax_.top.statements);
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
    return std::move(turns_);
  }

 private:
  using Form = Expression::Form;

  // Variables

  // Runs `work` with the scope's variables unset. A macro may be within itself, so their values come back afterwards.
  template <class Work>
  auto within(const Scope& scope, const Work& work) {
    space_.spend(sizeof(Value) * scope.locals.size());
    const size_t base = shadowed_.size();
    for (const int slot : scope.locals) shadowed_.push_back(std::exchange(slots_[slot], {}));
    const auto result = work();
    for (size_t i = scope.locals.size(); i-- > 0;) slots_[scope.locals[i]] = shadowed_[base + i];
    shadowed_.resize(base);
    return result;
  }

  Value load(int slot) const {
    for (; slots_[slot].is(Kind::kAbsent); slot = syntax_.slots[slot].outer) {
      if (syntax_.slots[slot].starts_undefined) return Value::undefined(syntax_.slots[slot].name);
    }
    return slots_[slot];
  }

  void assign(const Expression& target, const Value& value) {
    space_.spend(kStep);
    if (target.form == Form::kVariable) {
      slots_[target.slot] = value;
    } else if (target.form == Form::kAttribute) {
      set_attribute(space_, load(target.operands[0]->slot), target.name, value);
    } else {
      const Items parts = iterate(space_, value);
      check(parts.size() == target.operands.size(), "expected {} values to unpack, found {}", target.operands.size(),
            parts.size());
      for (size_t i = 0; i < parts.size(); ++i) assign(*target.operands[i], parts[i]);
    }
  }

  // Statements

  Jump execute(const Statements& statements) {
    const Workspace::Level level(space_);
    for (const Statement& statement : statements) {
      const Jump jump = std::visit([this](const auto& node) { return this->execute(node); }, statement.node);
      if (jump != Jump::kNone) return jump;
    }
    return Jump::kNone;
  }

  static Jump execute(Jump jump) { return jump; }

  Jump execute(const Scope& scope) {
    return within(scope, [&] { return execute(scope.statements); });
  }

  Jump execute(const Output& output) {
    print_str(space_, evaluate(*output.value));
    return Jump::kNone;
  }

  Jump execute(const Assignment& assignment) {
    assign(*assignment.target, evaluate(*assignment.value));
    return Jump::kNone;
  }

  Jump execute(const Macro& macro) {
    space_.spend(kStep);
    slots_[macro.slot] = {Kind::kMacro, &macro};
    return Jump::kNone;
  }

  Jump execute(const Branches& branches) {
    for (const Branch& branch : branches) {
      if (branch.condition == nullptr || evaluate(*branch.condition).truth()) return execute(branch.statements);
    }
    return Jump::kNone;
  }

  template <class Work>
  Value capture(const Work& work) {
    ++captures_;
    const Value text = space_.capture(work);
    --captures_;
    return text;
  }

  // Loops

  Jump execute(const ForLoop& loop) {
    const Value variable = space_.box(Kind::kLoop, start(loop));
    auto& state = variable.target<LoopState>();
    // As in Jinja, `else` runs unless some iteration came to the end of the body.
    bool completed = false;
    for (; reaches(state, state.index); ++state.index) {
      const Value item = element(state.items, state.index);
      const Jump jump = as_turn(item.message, [&] {
        return within(loop.body, [&] {
          slots_[loop.loop_slot] = variable;
          assign(*loop.target, item);
          return execute(loop.body.statements);
        });
      });
      if (jump == Jump::kBreak) break;
      completed |= jump == Jump::kNone;
    }
    return completed ? Jump::kNone : execute(loop.otherwise);
  }

  LoopState start(const ForLoop& loop) {
    const Value sequence = evaluate(*loop.sequence);
    if (sequence.is(Kind::kRange) && !loop.filter) return {.syntax = &loop, .items = sequence};
    const Items items = iterate(space_, sequence);
    if (!loop.filter) return {.syntax = &loop, .items = {Kind::kList, items.data(), std::ssize(items)}};
    Value* kept = space_.allocate<Value>(std::ssize(items)).data();
    return {.syntax = &loop, .unfiltered = items, .kept = kept, .items = {Kind::kList, kept, 0}};
  }

  // Whether the loop has an item at this index.
  bool reaches(LoopState& state, int64_t index) {
    while (state.items.size <= index && !state.unfiltered.empty()) {
      const Value item = state.unfiltered.front();
      state.unfiltered = state.unfiltered.subspan(1);
      const bool passes = within(state.syntax->filter_scope, [&] {
        assign(*state.syntax->filter_target, item);
        return evaluate(*state.syntax->filter).truth();
      });
      if (passes) state.kept[state.items.size++] = item;
    }
    return index < state.items.size;
  }

  template <class Iteration>
  Jump as_turn(int32_t message, const Iteration& iteration) {
    if (message < 0 || captures_ > 0) return iteration();
    const int64_t begin = space_.written();
    ++open_turns_;
    const Jump jump = iteration();
    --open_turns_;
    if (space_.written() > begin && open_turns_ <= turn_depths_[message]) {
      turns_[message] = {begin, space_.written()};
      turn_depths_[message] = open_turns_;
    }
    return jump;
  }

  Value loop_attribute(LoopState& state, std::string_view name) {
    const int64_t index = state.index;
    if (name == "index0") return index;
    if (name == "index") return index + 1;
    if (name == "first") return index == 0;
    if (name == "last") return !reaches(state, index + 1);
    if (name == "previtem" && index > 0) return element(state.items, index - 1);
    if (name == "nextitem" && reaches(state, index + 1)) return element(state.items, index + 1);
    if (name == "depth0") return 0;
    if (name == "depth") return 1;
    if (name != "length" && name != "revindex" && name != "revindex0") return Value::undefined(name);
    reaches(state, INT64_MAX);
    return state.items.size - (name == "length" ? 0 : name == "revindex" ? index : index + 1);
  }

  Value loop_method(LoopState& state, std::string_view name, Items arguments) {
    if (name == "cycle" && !arguments.empty()) return arguments[state.index % arguments.size()];
    check(name == "changed", "'loop.{}' cannot be called so", name);
    const Value current = space_.sequence(Kind::kTuple, arguments);
    return !equal(space_, std::exchange(state.last_changed, current), current);
  }

  // Calls

  Arguments arguments(const Expression& call) {
    Arguments result;
    const size_t first_named = call.operands.size() - call.keywords.size();
    for (size_t i = 1; i < first_named; ++i) result.positional.push_back(operand(call, i));
    for (size_t i = 0; i < call.keywords.size(); ++i) {
      const Value value = operand(call, first_named + i);
      if (!call.keywords[i].empty()) {
        result.keywords.push_back({call.keywords[i], value});
        continue;
      }
      if (!value.is(Kind::kDict)) value.unexpected("a dict after '**'");
      space_.spend(sizeof(Entry) * value.size);
      for (const Entry& entry : value.entries()) result.keywords.push_back({entry.key.as_string(), entry.value});
    }
    line_ = call.line;
    return result;
  }

  Value run_builtin(const Builtin& builtin, const Value& self, const Expression& call) {
    const Arguments given = arguments(call);
    return builtin.run({space_, builtin.name, self, given.positional, given.keywords});
  }

  Value run_macro(const Macro& macro, const Expression& call) {
    const Arguments given = arguments(call);
    std::vector<Value> values(macro.parameters.size());
    Call{space_, macro.name, {}, given.positional, given.keywords}.bind_to(macro.parameters, values);
    return within(macro.body, [&] {
      for (size_t i = 0; i < values.size(); ++i) {
        slots_[macro.body.locals[i]] = values[i].otherwise(Value::undefined(macro.parameters[i]));
      }
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i].is(Kind::kAbsent) && macro.defaults[i])
          slots_[macro.body.locals[i]] = evaluate(*macro.defaults[i]);
      }
      return capture([&] { execute(macro.body.statements); });
    });
  }

  Value call(const Expression& call) {
    const Expression& callee = *call.operands[0];
    if (callee.form != Form::kAttribute) return call_value(evaluate(callee), call);
    const Value object = operand(callee, 0);
    if (object.is(Kind::kLoop)) return loop_method(object.target<LoopState>(), callee.name, arguments(call).positional);
    if (const Builtin* method = find_method(object, callee.name)) return run_builtin(*method, object, call);
    const Value function = get_attribute(space_, object, callee.name);
    if (function.is(Kind::kUndefined)) fail("the method '{}' of {} is not supported", callee.name, describe(object));
    return call_value(function, call);
  }

  Value call_value(const Value& function, const Expression& call) {
    switch (function.kind) {
      case Kind::kMacro: return run_macro(function.target<const Macro>(), call);
      case Kind::kFunction: return run_builtin(function.target<const Builtin>(), {}, call);
      case Kind::kMethod: return run_builtin(*function.target<Method>().builtin, function.target<Method>().self, call);
      default: function.unexpected("something to call");
    }
  }

  Value filter_or_test(const Expression& e) {
    const Value self = operand(e, 0);
    line_ = e.line;
    if (!e.builtin) fail("the {} '{}' is not supported", e.form == Form::kTest ? "test" : "filter", e.name);
    return run_builtin(*e.builtin, self, e);
  }

  // Expressions

  Value operand(const Expression& e, size_t index) {
    return e.operands[index] ? evaluate(*e.operands[index]) : Value();
  }

  Value sequence(Kind kind, const Expression& e) {
    const std::span<Value> items = space_.allocate<Value>(std::ssize(e.operands));
    for (size_t i = 0; i < items.size(); ++i) items[i] = operand(e, i);
    return {kind, items.data(), std::ssize(items)};
  }

  Value dict(const Expression& e) {
    std::vector<Entry> entries;
    for (size_t i = 0; i < e.operands.size(); i += 2) entries.push_back({operand(e, i), operand(e, i + 1)});
    return make_dict(space_, entries);
  }

  Value member(const Expression& e) {
    const Value object = operand(e, 0);
    const Value key = e.form == Form::kItem ? operand(e, 1) : e.name;
    if (object.is(Kind::kLoop)) return loop_attribute(object.target<LoopState>(), key.as_string());
    return e.form == Form::kItem ? get_item(space_, object, key) : get_attribute(space_, object, e.name);
  }

  Value slice(const Expression& e) {
    const Value parts[] = {operand(e, 0), operand(e, 1), operand(e, 2), operand(e, 3)};
    return get_slice(space_, parts[0], parts[1], parts[2], parts[3]);
  }

  Value operators(const Expression& e) {
    Value result = operand(e, 0);
    for (size_t i = 0; i < e.operators.size(); ++i) result = operate(space_, e.operators[i], result, operand(e, i + 1));
    return result;
  }

  bool comparisons(const Expression& e) {
    Value left = operand(e, 0);
    for (size_t i = 0; i < e.operators.size(); ++i) {
      const Value right = operand(e, i + 1);
      if (!operate(space_, e.operators[i], left, right).truth()) return false;
      left = right;
    }
    return true;
  }

  Value evaluate(const Expression& e) {
    line_ = e.line;
    const Workspace::Level level(space_);
    switch (e.form) {
      case Form::kConstant: return e.constant;
      case Form::kVariable: return load(e.slot);
      case Form::kList: return sequence(Kind::kList, e);
      case Form::kTuple: return sequence(Kind::kTuple, e);
      case Form::kDict: return dict(e);
      case Form::kAttribute:
      case Form::kItem: return member(e);
      case Form::kSlice: return slice(e);
      case Form::kCall: return call(e);
      case Form::kFilter:
      case Form::kTest: return filter_or_test(e);
      case Form::kNegative: return negated(operand(e, 0));
      case Form::kPositive: return negated(negated(operand(e, 0)));
      case Form::kNot: return !operand(e, 0).truth();
      case Form::kAnd:
      case Form::kOr: {
        const Value left = operand(e, 0);
        return left.truth() == (e.form == Form::kOr) ? left : operand(e, 1);
      }
      case Form::kOperators: return operators(e);
      case Form::kComparisons: return comparisons(e);
      case Form::kConditional: return operand(e, operand(e, 0).truth() ? 1 : 2).otherwise(Value::undefined("else"));
      case Form::kCapture: break;
    }
    return capture([&] { execute(*e.scope); });
  }

  const Syntax& syntax_;
  Workspace& space_;
  std::vector<Value> slots_;
  std::vector<Value> shadowed_;
  int line_ = 1;
  int captures_ = 0;
  int open_turns_ = 0;
  std::vector<Interval> turns_;
  std::vector<int> turn_depths_;  // For each of the turns, how many others were open around it.
};

}  // namespace

std::vector<Interval> interpret(const Syntax& syntax, Workspace& space, std::vector<Value> slots, int64_t messages) {
  return Interpreter(syntax, space, std::move(slots), messages).run();
}

}  // namespace gradloom::text::jinja
