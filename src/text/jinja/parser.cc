#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "base/error.h"
#include "text/jinja/syntax.h"

namespace gradloom::text::jinja {
namespace {

using Form = Expression::Form;

constexpr int kMaxNesting = 100;

struct Infix {
  std::string_view mark;
  Operator op;
  int precedence;
};

// All of them group to the left, even `**`, and a sign or a filter binds tighter than any.
constexpr int kComparison = 0;
constexpr int kTightest = 4;
constexpr Infix kInfixes[] = {
    {"==", Operator::kEqual, kComparison},
    {"!=", Operator::kNotEqual, kComparison},
    {"<", Operator::kLess, kComparison},
    {"<=", Operator::kLessOrEqual, kComparison},
    {">", Operator::kGreater, kComparison},
    {">=", Operator::kGreaterOrEqual, kComparison},
    {"in", Operator::kIn, kComparison},
    {"not", Operator::kNotIn, kComparison},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, kTightest},
};

class Parser {
 public:
  explicit Parser(std::string_view source) { syntax_.tokens = lex(source); }

  Syntax file() {
    try {
      frames_.push_back({&syntax_.top});
      syntax_.top.statements = statements({});
    } catch (const Error& error) {
      fail("line {}: {}", peek().line, error.what());
    }
    find_slots_that_start_undefined();
    return std::move(syntax_);
  }

 private:
  struct Frame {
    Scope* scope;
    bool in_loop = false;
    bool in_macro = false;
    int open_branches = 0;
    std::map<std::string_view, int> slots;
  };

  // How a scope itself first mentions a name. Setting it in a branch counts as reading it.
  enum class Mention { kNone, kRead, kSet };

  // Tokens

  const Token& peek(size_t ahead = 0) const { return syntax_.tokens[std::min(at_ + ahead, syntax_.tokens.size() - 1)]; }
  bool sees(Token::Type type) const { return peek().type == type; }

  bool sees(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.type == Token::Type::kMark || token.type == Token::Type::kName) && token.text == word;
  }

  bool accept(std::string_view word) {
    if (!sees(word)) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void unexpected(std::string_view expected) const {
    fail("expected {}, found {}", expected, sees(Token::Type::kEnd) ? "the end" : strf("'{:.40}'", peek().text));
  }

  void expect(std::string_view word) {
    if (!accept(word)) unexpected(strf("'{}'", word));
  }

  std::string_view name() {
    if (!sees(Token::Type::kName)) unexpected("a name");
    return syntax_.tokens[at_++].text;
  }

  // Items between commas, up to and including `close`.
  template <class Item>
  void list(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!sees(close) && !accept(",")) unexpected(strf("',' or '{}'", close));
    }
  }

  template <class Parse>
  auto nested(const Parse& parse) {
    check(++depth_ <= kMaxNesting, "the template is nested past the limit of {}", kMaxNesting);
    auto result = parse();
    --depth_;
    return result;
  }

  // Variables

  void enter(Scope& scope, bool in_loop) { frames_.push_back({&scope, in_loop, frames_.back().in_macro}); }
  void leave() { frames_.pop_back(); }

  int slot(std::string_view name) {
    int outer = -1;
    for (Frame& frame : frames_) {
      const auto [place, is_new] = frame.slots.try_emplace(name, std::ssize(syntax_.slots));
      if (is_new) syntax_.slots.push_back({name, outer});
      outer = place->second;
    }
    return outer;
  }

  int mention(int slot, Mention how) {
    mentions_.resize(syntax_.slots.size());
    if (mentions_[slot] == Mention::kNone) mentions_[slot] = frames_.back().open_branches > 0 ? Mention::kRead : how;
    return slot;
  }

  int read(std::string_view name) { return mention(slot(name), Mention::kRead); }

  int local(std::string_view name) {
    return frames_.back().scope->locals.emplace_back(mention(slot(name), Mention::kSet));
  }

  void find_slots_that_start_undefined() {
    for (size_t i = 0; i < syntax_.slots.size(); ++i) {
      int outer = syntax_.slots[i].outer;
      while (outer >= 0 && mentions_[outer] == Mention::kNone) outer = syntax_.slots[outer].outer;
      syntax_.slots[i].starts_undefined = mentions_[i] == Mention::kSet && outer < 0;
    }
  }

  // Expressions

  Expression* make(Form form, std::vector<const Expression*> operands = {}) {
    return &syntax_.expressions.emplace_back(Expression{form, syntax_.tokens[at_ - 1].line, std::move(operands)});
  }

  Expression* constant(const Value& value) {
    Expression* result = make(Form::kConstant);
    result->constant = value;
    return result;
  }

  Expression* variable(std::string_view name, int slot) {
    Expression* result = make(Form::kVariable);
    result->name = name;
    result->slot = slot;
    return result;
  }

  Expression* attribute(const Expression* object) {
    const std::string_view word = name();
    Expression* result = make(Form::kAttribute, {object});
    result->name = word;
    return result;
  }

  // One of constants is made only once, since a rendering frees nothing.
  const Expression* sequence(Form form, std::vector<const Expression*> items) {
    const auto is_constant = [](const Expression* item) { return item->form == Form::kConstant; };
    if (!std::ranges::all_of(items, is_constant)) return make(form, std::move(items));
    std::vector<Value>& values = syntax_.constants.emplace_back();
    for (const Expression* item : items) values.push_back(item->constant);
    return constant({form == Form::kList ? Kind::kList : Kind::kTuple, values.data(), std::ssize(values)});
  }

  template <class T>
  const Expression* number() {
    const std::string& text = peek().text;
    T value = 0;
    check(std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc(),
          "the number {} is out of range", text);
    ++at_;
    return constant(value);
  }

  const Expression* string() {
    std::string& text = syntax_.tokens[at_++].text;
    while (sees(Token::Type::kString)) text += syntax_.tokens[at_++].text;
    return constant(std::string_view(text));
  }

  const Expression* word() {
    const std::string_view text = name();
    if (text == "true" || text == "True") return constant(true);
    if (text == "false" || text == "False") return constant(false);
    if (text == "none" || text == "None") return constant(Value::none());
    const bool is_special = frames_.back().in_macro && (text == "varargs" || text == "kwargs" || text == "caller");
    const auto declares = [&](const Frame& frame) { return frame.slots.contains(text); };
    check(!is_special || std::ranges::any_of(frames_, declares), "'{}' in a macro is not supported", text);
    return variable(text, read(text));
  }

  const Expression* primary() {
    if (sees(Token::Type::kName)) return word();
    if (sees(Token::Type::kString)) return string();
    if (sees(Token::Type::kInteger)) return number<int64_t>();
    if (sees(Token::Type::kFloat)) return number<double>();
    if (accept("(")) {
      const Expression* inner = sees(")") ? sequence(Form::kTuple, {}) : tuple(&Parser::expression);
      expect(")");
      return inner;
    }
    std::vector<const Expression*> items;
    if (accept("[")) {
      list("]", [&] { items.push_back(expression()); });
      return sequence(Form::kList, std::move(items));
    }
    if (!accept("{")) unexpected("an expression");
    list("}", [&] {
      items.push_back(expression());
      expect(":");
      items.push_back(expression());
    });
    return make(Form::kDict, std::move(items));
  }

  const Expression* subscript(const Expression* object) {
    std::vector<const Expression*> operands = {object, sees(":") ? nullptr : expression()};
    while (operands.size() < 4 && accept(":")) operands.push_back(sees(":") || sees("]") ? nullptr : expression());
    expect("]");
    if (operands.size() == 2) return make(Form::kItem, std::move(operands));
    operands.resize(4);
    return make(Form::kSlice, std::move(operands));
  }

  // What follows the opening parenthesis.
  Expression* with_arguments(Expression* call) {
    list(")", [&] {
      check(!sees("*"), "unpacking arguments with '*' is not supported");
      if (accept("**")) {
        check(std::ranges::count(call->keywords, "") == 0, "a call can have only one '**'");
        call->keywords.emplace_back();
      } else if (sees("=", 1) || !call->keywords.empty()) {
        call->keywords.push_back(name());
        expect("=");
      }
      call->operands.push_back(expression());
    });
    return call;
  }

  const Expression* postfixes(const Expression* value) {
    while (true) {
      if (accept(".")) {
        value = sees(Token::Type::kInteger) ? make(Form::kItem, {value, number<int64_t>()}) : attribute(value);
      } else if (accept("[")) {
        value = subscript(value);
      } else if (accept("(")) {
        value = with_arguments(make(Form::kCall, {value}));
      } else {
        return value;
      }
    }
  }

  Expression* filter(const Expression* value) {
    Expression* result = make(Form::kFilter, {value});
    result->name = name();
    result->builtin = find_filter(result->name);
    return accept("(") ? with_arguments(result) : result;
  }

  const Expression* test(const Expression* value) {
    const bool is_negated = accept("not");
    Expression* result = make(Form::kTest, {value});
    result->name = name();
    result->builtin = find_test(result->name);
    // One argument needs no parentheses, as in `x is divisibleby 3`.
    const bool has_argument =
        sees(Token::Type::kMark) ? sees("[") || sees("{") : !sees("else") && !sees("or") && !sees("and");
    if (accept("(")) {
      with_arguments(result);
    } else if (has_argument) {
      result->operands.push_back(postfixes(primary()));
    }
    return is_negated ? make(Form::kNot, {result}) : result;
  }

  const Expression* signed_value() {
    const Form form = sees("-") ? Form::kNegative : Form::kPositive;
    if (!accept("-") && !accept("+")) return postfixes(primary());
    return make(form, {nested([&] { return signed_value(); })});
  }

  const Expression* filtered() {
    const Expression* value = signed_value();
    while (true) {
      if (accept("|")) {
        value = filter(value);
      } else if (accept("is")) {
        value = test(value);
      } else {
        return value;
      }
    }
  }

  const Infix* accept_infix(int precedence) {
    for (const Infix& infix : kInfixes) {
      if (infix.precedence != precedence || !accept(infix.mark)) continue;
      if (infix.op == Operator::kNotIn) expect("in");
      return &infix;
    }
    return nullptr;
  }

  const Expression* operators(int precedence) {
    if (precedence > kTightest) return filtered();
    const Expression* first = operators(precedence + 1);
    Expression* chain = nullptr;
    while (const Infix* infix = accept_infix(precedence)) {
      if (!chain) chain = make(precedence == kComparison ? Form::kComparisons : Form::kOperators, {first});
      chain->operators.push_back(infix->op);
      chain->operands.push_back(operators(precedence + 1));
    }
    return chain ? chain : first;
  }

  const Expression* negation() {
    return accept("not") ? make(Form::kNot, {nested([&] { return negation(); })}) : operators(kComparison);
  }

  const Expression* conjunction() {
    const Expression* value = negation();
    while (accept("and")) value = make(Form::kAnd, {value, negation()});
    return value;
  }

  const Expression* disjunction() {
    const Expression* value = conjunction();
    while (accept("or")) value = make(Form::kOr, {value, conjunction()});
    return value;
  }

  const Expression* expression() {
    return nested([&] {
      const Expression* value = disjunction();
      while (accept("if")) {
        value = make(Form::kConditional, {disjunction(), value, accept("else") ? expression() : nullptr});
      }
      return value;
    });
  }

  // One item, or a tuple if a comma follows it.
  const Expression* tuple(const Expression* (Parser::*item)()) {
    std::vector<const Expression*> items = {(this->*item)()};
    if (!sees(",")) return items[0];
    while (accept(",") && !sees(")") && !sees("}}") && !sees("%}")) items.push_back((this->*item)());
    return sequence(Form::kTuple, std::move(items));
  }

  const Expression* target() {
    if (accept("(")) {
      const Expression* inner = nested([&] { return tuple(&Parser::target); });
      expect(")");
      return inner;
    }
    const std::string_view word = name();
    return accept(".") ? attribute(variable(word, read(word))) : variable(word, local(word));
  }

  // A target is written before its value but set after it, so it is passed over at first. This returns where it is.
  size_t skip_target() {
    const size_t begin = at_;
    while ((sees(Token::Type::kName) && !sees("in")) || sees(",") || sees(".") || sees("(") || sees(")")) ++at_;
    return begin;
  }

  const Expression* target_at(size_t begin) {
    const size_t resume = std::exchange(at_, begin);
    const Expression* result = tuple(&Parser::target);
    const size_t end = skip_target();
    check(end == at_, "unexpected '{}' after a target", syntax_.tokens[end].text);
    at_ = resume;
    return result;
  }

  // Statements

  // Up to a tag that starts with one of `ends`, whose name is then the next token.
  Statements statements(std::initializer_list<std::string_view> ends) {
    Statements result;
    while (!sees(Token::Type::kEnd)) {
      if (sees(Token::Type::kText)) {
        result.push_back({Output{constant(std::string_view(syntax_.tokens[at_++].text))}});
      } else if (accept("{{")) {
        result.push_back({Output{tuple(&Parser::expression)}});
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return sees(end); })) return result;
        result.push_back(nested([&] { return tag(); }));
        expect("%}");
      }
    }
    if (ends.size() > 0) unexpected(strf("'{}'", *ends.begin()));
    return result;
  }

  // From the end of the opening tag.
  Statements body(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect("%}");
    return statements(ends);
  }

  void scoped_body(Scope& scope, std::string_view end, bool in_loop) {
    enter(scope, in_loop);
    scope.statements = body({end});
    leave();
    expect(end);
  }

  Branches if_tag() {
    Branches branches;
    ++frames_.back().open_branches;
    do {
      branches.push_back({tuple(&Parser::disjunction), body({"endif", "elif", "else"})});
    } while (accept("elif"));
    if (accept("else")) branches.push_back({nullptr, body({"endif"})});
    --frames_.back().open_branches;
    expect("endif");
    return branches;
  }

  ForLoop for_tag() {
    ForLoop loop;
    const size_t target = skip_target();
    expect("in");
    loop.sequence = tuple(&Parser::disjunction);
    if (accept("if")) {
      enter(loop.filter_scope, false);
      loop.filter_target = target_at(target);
      loop.filter = expression();
      leave();
    }
    check(!sees("recursive"), "a 'recursive' loop is not supported");
    enter(loop.body, true);
    loop.target = target_at(target);
    loop.loop_slot = local("loop");
    loop.body.statements = body({"endfor", "else"});
    leave();
    accept("else") ? scoped_body(loop.otherwise, "endfor", frames_.back().in_loop) : expect("endfor");
    return loop;
  }

  // The text of a block, through the filters that its opening tag names.
  const Expression* captured(std::string_view end, bool starts_with_filter) {
    Expression* capture = make(Form::kCapture);
    const Expression* value = starts_with_filter ? filter(capture) : capture;
    while (accept("|")) value = filter(value);
    Scope& scope = syntax_.captures.emplace_back();
    capture->scope = &scope;
    scoped_body(scope, end, false);
    return value;
  }

  Assignment set_tag() {
    const size_t target = skip_target();
    const Expression* value = accept("=") ? tuple(&Parser::expression) : captured("endset", false);
    return {target_at(target), value};
  }

  Macro macro_tag() {
    Macro macro = {.name = name()};
    macro.slot = local(macro.name);
    enter(macro.body, false);
    frames_.back().in_macro = true;
    expect("(");
    list(")", [&] {
      local(macro.parameters.emplace_back(name()));
      macro.defaults.push_back(accept("=") ? expression() : nullptr);
    });
    macro.body.statements = body({"endmacro"});
    leave();
    expect("endmacro");
    return macro;
  }

  Statement tag() {
    const std::string_view word = name();
    if (word == "if") return {if_tag()};
    if (word == "for") return {for_tag()};
    if (word == "set") return {set_tag()};
    if (word == "macro") return {macro_tag()};
    if (word == "filter") return {Output{captured("endfilter", true)}};
    if (word == "generation") {
      Scope scope;
      scoped_body(scope, "endgeneration", frames_.back().in_loop);
      return {std::move(scope)};
    }
    if (word == "break" || word == "continue") {
      check(frames_.back().in_loop, "'{}' is not directly in a loop", word);
      return {word == "break" ? Jump::kBreak : Jump::kContinue};
    }
    const bool closes = word.starts_with("end") || word == "else" || word == "elif";
    fail("the tag '{}' is {}", word, closes ? "out of place" : "not supported");
  }

  Syntax syntax_;
  size_t at_ = 0;
  int depth_ = 0;
  std::vector<Frame> frames_;
  std::vector<Mention> mentions_;  // One for each slot.
};

}  // namespace

Syntax parse(std::string_view source) { return Parser(source).file(); }

}  // namespace gradloom::text::jinja
