#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <map>
#include <unordered_map>

#include "base/affordable.h"
#include "ir/op.h"
#include "ir/text.h"

namespace gradloom {
namespace {

constexpr int kMaxNesting = 64;
// One value stands for a whole uniform tensor, so a short text could otherwise ask for any amount of memory.
constexpr int64_t kMaxFilledBytes = int64_t{1} << 30;

// Tokens are words (names and numbers), strings and single marks. Comments run from # to the end of the line.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) {
    if (text_.starts_with("\xef\xbb\xbf")) text_.remove_prefix(3);
    next();
  }

  // Of the token last taken, since that is where an error shows.
  int64_t line() const { return 1 + std::count(text_.begin(), text_.begin() + taken_, '\n'); }
  std::string_view peek() const { return text_.substr(begin_, end_ - begin_); }

  std::string_view next() {
    const std::string_view token = peek();
    taken_ = begin_;
    begin_ = skip_blanks(end_);
    end_ = token_end(begin_);
    return token;
  }

  bool accept(std::string_view token) {
    if (peek() != token) return false;
    next();
    return true;
  }

  void expect(std::string_view token) {
    if (const std::string_view found = next(); found != token) unexpected(strf("'{}'", token), found);
  }

  // The text up to the brace after the next `return`. That is a whole region, if it was printed and holds no other.
  std::string_view printed_region() const {
    constexpr size_t kLongest = 8192;
    const std::string_view rest = text_.substr(begin_, kLongest);
    return rest.substr(0, rest.find("}\n", rest.find("  return ")) + 1);
  }
  void skip(std::string_view text) {
    end_ = begin_ + text.size();
    next();
  }
  bool has_just_taken(std::string_view text) const { return &text_[taken_] == &text.back(); }

  [[noreturn]] static void unexpected(std::string_view expected, std::string_view found) {
    fail("expected {}, found {}", expected, found.empty() ? "the end" : strf("{:?}", found.substr(0, 40)));
  }

 private:
  size_t skip_blanks(size_t at) const {
    while (at < text_.size() && (text_[at] == '#' || std::isspace(static_cast<unsigned char>(text_[at])) != 0)) {
      at = text_[at] == '#' ? std::min(text_.find('\n', at), text_.size()) : at + 1;
    }
    return at;
  }

  size_t token_end(size_t begin) const {
    if (begin == text_.size()) return begin;
    if (text_[begin] == '"') return std::min(text_.find('"', begin + 1), text_.size() - 1) + 1;
    const auto in_word = [](unsigned char c) {
      return std::isalnum(c) != 0 || std::string_view("%_.+-").find(static_cast<char>(c)) != std::string_view::npos;
    };
    size_t end = begin;
    while (end < text_.size() && in_word(text_[end])) ++end;
    return std::max(end, begin + 1);
  }

  std::string_view text_;
  size_t taken_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

template <class T, class... Base>
T to_number(std::string_view word, Base... base) {
  T value = {};
  const char* last = std::to_address(word.end());
  if constexpr (requires { std::from_chars(last, last, value, base...); }) {
    const auto [end, error] = std::from_chars(std::to_address(word.begin()), last, value, base...);
    if (error != std::errc() || end != last) Lexer::unexpected("a number in range", word);
  } else {  // Emscripten has no from_chars for floats, and no locale that could change these
    const std::string text(word);
    char* end = nullptr;
    value = std::is_same_v<T, float> ? std::strtof(text.c_str(), &end) : std::strtod(text.c_str(), &end);
    if (text.empty() || *end != '\0') Lexer::unexpected("a number in range", word);
  }
  return value;
}

class Parser {
 public:
  Parser(std::string_view text, std::span<const Op* const> operators) : lexer_(text), operators_(operators) {}

  Graph file() {
    try {
      if (lexer_.accept("version")) {
        const int version = to_number<int>(lexer_.next());
        check(version == kTextVersion, "this is version {} of the text form; gradloom reads {}", version, kTextVersion);
      }
      Graph result = graph(0);
      if (const std::string_view rest = lexer_.next(); !rest.empty()) Lexer::unexpected("the end", rest);
      return result;
    } catch (const Error& error) {
      fail("line {}: {}", lexer_.line(), error.what());
    }
  }

 private:
  using Names = std::map<std::string_view, Value>;

  // Items between commas, up to and including `close`.
  template <class Item>
  void list(std::string_view close, const Item& item) {
    if (lexer_.accept(close)) return;
    item();
    while (lexer_.accept(",")) item();
    lexer_.expect(close);
  }

  std::string string() {
    const std::string_view token = lexer_.next();
    if (token.size() < 2 || token.front() != '"' || token.back() != '"') Lexer::unexpected("a string", token);
    std::string text;
    for (size_t i = 1; i + 1 < token.size(); i += token[i] == '\\' ? 3 : 1) {
      text += token[i] == '\\' ? static_cast<char>(to_number<unsigned char>(token.substr(i + 1, 2), 16)) : token[i];
    }
    return text;
  }

  Ints ints() {
    Ints values;
    lexer_.expect("[");
    list("]", [&] { values.push_back(to_number<int64_t>(lexer_.next())); });
    return values;
  }

  Type type() {
    const std::string_view word = lexer_.next();
    const std::optional<DType> dtype = parse_dtype(word);
    if (!dtype) Lexer::unexpected("an element type", word);
    return {*dtype, ints()};
  }

  Tensor tensor(const Type& type) {
    std::vector<std::string_view> words;
    lexer_.expect("{");
    list("}", [&] { words.push_back(lexer_.next()); });
    check(std::ssize(words) == type.size() || words.size() == 1, "{} cannot hold {} values", type, words.size());
    if (words.size() == 1) filled_bytes_ += type.bytes();
    check(filled_bytes_ <= affordable(kMaxFilledBytes),
          "the constant {} is past the limit of 1 GiB for all that one value fills; broadcast a scalar instead", type);
    Tensor result = uninitialized(type);
    visit_dtype(type.dtype, [&]<class T>() {
      using Number = std::conditional_t<std::is_same_v<T, bool>, int, Arithmetic<T>>;
      const int64_t copies = words.size() == 1 ? result.size() : 1;
      T* next = result.data<T>();
      for (const std::string_view word : words) {
        next = std::fill_n(next, copies, convert_element<T>(to_number<Number>(word)));
      }
    });
    return result;
  }

  Attribute attribute() {
    if (lexer_.peek() == "[") return ints();
    const std::string_view word = lexer_.next();
    if (const std::optional<DType> dtype = parse_dtype(word)) {
      return lexer_.peek() == "[" ? Attribute(tensor({*dtype, ints()})) : Attribute(*dtype);
    }
    if (word.find_first_of(".en") != std::string_view::npos) return to_number<double>(word);
    return to_number<int64_t>(word);
  }

  Attributes attributes() {
    Attributes result;
    if (!lexer_.accept("{")) return result;
    list("}", [&] {
      const std::string_view name = lexer_.next();
      if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0) Lexer::unexpected("a name", name);
      lexer_.expect("=");
      result = result.with({name, attribute()});
    });
    return result;
  }

  bool accept_key(std::string_view key) {
    if (!lexer_.accept(key)) return false;
    lexer_.expect("=");
    return true;
  }

  Origin origin() {
    Origin result;
    if (accept_key("role")) {
      const std::string_view word = lexer_.next();
      const auto index = std::ranges::find(kRoleNames, word) - kRoleNames.begin();
      if (index == std::ssize(kRoleNames)) Lexer::unexpected("one of " + join(kRoleNames), word);
      result.role = static_cast<Role>(index);
    }
    if (accept_key("placement")) result.placement = to_number<int>(lexer_.next());
    if (accept_key("source")) result.source = string();
    return result;
  }

  std::string_view name() {
    const std::string_view word = lexer_.next();
    if (!word.starts_with('%')) Lexer::unexpected("a value such as %x", word);
    return word;
  }

  static void define(Names& names, std::string_view name, Value value) {
    check(names.emplace(name, value).second, "{} is defined twice", name);
  }

  Value use(const Names& names) {
    const std::string_view word = name();
    check(names.contains(word), "{} is not defined", word);
    return names.at(word);
  }

  void node(Builder& builder, Names& names, int depth) {
    std::vector<std::string_view> result_names;
    list("=", [&] { result_names.push_back(name()); });
    const std::string_view word = lexer_.next();
    const auto op = std::ranges::find(operators_, word, &Op::name);
    if (op == operators_.end()) Lexer::unexpected("an operator", word);
    Values operands;
    lexer_.expect("(");
    list(")", [&] { operands.push_back(use(names)); });
    const Attributes node_attributes = attributes();
    Types stated;
    if (lexer_.accept(":")) stated.push_back(type());
    while (!stated.empty() && lexer_.accept(",")) stated.push_back(type());
    const Builder::Scope scope(builder, origin());
    Regions regions;
    while (lexer_.peek() == "graph") regions.push_back(region(depth + 1));

    const Values results = builder.add_multiple(**op, operands, node_attributes, regions);
    const Types types = types_of(results);
    check(results.size() == result_names.size() && (stated.empty() || stated == types), "{} gives {}", word,
          join(types));
    for (size_t i = 0; i < results.size(); ++i) define(names, result_names[i], results[i]);
  }

  // Most of a step's text is its fused regions, and most of those are there many times.
  Region region(int depth) {
    const std::string_view text = lexer_.printed_region();
    if (const auto known = regions_.find(text); known != regions_.end()) return lexer_.skip(text), known->second;
    const Region parsed = make_region(graph(depth));
    if (!text.empty() && lexer_.has_just_taken(text)) regions_[text] = parsed;
    return parsed;
  }

  Graph graph(int depth) {
    check(depth <= kMaxNesting, "regions are nested past the limit of {}", kMaxNesting);
    Builder builder;
    Names names;
    lexer_.expect("graph");
    lexer_.expect("(");
    list(")", [&] {
      const std::string_view value = name();
      const std::string label = lexer_.peek().starts_with('"') ? string() : "";
      lexer_.expect(":");
      define(names, value, builder.input(type(), label));
    });
    lexer_.expect("{");
    while (!lexer_.accept("return")) node(builder, names, depth);
    Values outputs;
    list("}", [&] { outputs.push_back(use(names)); });
    return builder.finish(outputs);
  }

  Lexer lexer_;
  std::span<const Op* const> operators_;
  std::unordered_map<std::string_view, Region> regions_;
  int64_t filled_bytes_ = 0;
};

}  // namespace

Graph parse_text(std::string_view text, std::span<const Op* const> operators) { return Parser(text, operators).file(); }

}  // namespace gradloom
