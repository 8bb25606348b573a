#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>

#include "text/tokenizer/oniguruma.h"

namespace gradloom::text::tokenizer {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Null if it is wrong, and then `error` says why.
std::shared_ptr<pcre2_code> compile(std::string_view expression, int& error) {
  PCRE2_SIZE where = 0;
  return {pcre2_compile(code_units(expression), expression.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error,
                        &where, nullptr),
          pcre2_code_free};
}

bool is_script(std::string_view name) {
  int error = 0;
  return compile(strf("\\p{{sc={}}}", name), error) != nullptr;
}

// What a search writes to. Each thread has its own.
class Searcher {
 public:
  std::optional<Span> search(const pcre2_code* code, std::string_view text, size_t from) {
    // A sound expression may go back over the whole text a few times, and an exponential one is soon stopped.
    pcre2_set_match_limit(context_.get(), std::min(100'000 + 32 * text.size(), kLongestText));
    const auto match = [&](std::uint32_t options) {
      return pcre2_match(code, code_units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK, data_.get(),
                         context_.get());
    };
    int result = match(0);
    // Compiled code has a small stack, which a long run of a repeated group fills. The interpreter uses the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
      pcre2_set_heap_limit(context_.get(), std::min(1024 + text.size(), kMostKibibytes));
      result = match(PCRE2_NO_JIT);
    }
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) fail("a regular expression of the tokenizer gave up on the text: {}", pcre2_message(result));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(data_.get());
    return Span(ends[0], ends[1]);
  }

 private:
  static constexpr size_t kMostKibibytes = 1 << 20;

  std::shared_ptr<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::shared_ptr<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern literal_pattern(std::string literal) {
  constexpr size_t kLongestLiteral = 4096;  // which bounds the work at each place in a text
  check(literal.size() <= kLongestLiteral, "the pattern '{:.20}...' is longer than {} bytes", literal, kLongestLiteral);
  return [literal = std::move(literal)](std::string_view text, size_t from) -> std::optional<Span> {
    const size_t begin = text.find(literal, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Span(begin, begin + literal.size());
  };
}

Pattern character_pattern(bool (*is_match)(char32_t)) {
  return [is_match](std::string_view text, size_t from) -> std::optional<Span> {
    for (size_t at = from; at < text.size(); at = next_character(text, at)) {
      if (is_match(character_at(text, at))) return Span(at, next_character(text, at));
    }
    return std::nullopt;
  };
}

Pattern regex_pattern(std::string_view expression) {
  return with_context(strf("the regular expression '{:.200}'", expression), [&]() -> Pattern {
    int error = 0;
    const std::shared_ptr<pcre2_code> code = compile(oniguruma_to_pcre2(expression, is_script), error);
    if (!code) fail("{}", pcre2_message(error));
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // where this fails, the interpreter gives the same matches
    return [code](std::string_view text, size_t from) {
      thread_local Searcher searcher;
      return searcher.search(code.get(), text, from);
    };
  });
}

Pattern read_pattern(const Json& step) {
  const Json& pattern = field(step, "pattern");
  if (pattern.contains("Regex")) return regex_pattern(text_field(pattern, "Regex"));
  return literal_pattern(text_field(pattern, "String"));
}

}  // namespace gradloom::text::tokenizer
