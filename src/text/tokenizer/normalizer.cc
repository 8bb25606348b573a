#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/normal_forms.h"
#include "text/tokenizer/pattern.h"

namespace gradloom::text::tokenizer {
namespace {

using Characters = std::u32string;

template <Characters (*rule)(char32_t)>
void map_characters(const Piece& piece, Draft& out) {
  for_each_character(piece.text, [&](char32_t c, size_t begin, size_t end) {
    for (const char32_t result : rule(c)) out.add(result, piece.origin(begin, end));
  });
}

// A sigma at the end of a word is not treated apart, as the library goes character by character.
Characters lowered(char32_t c) {
  if (c == U'İ') return U"i\u0307";
  return {static_cast<char32_t>(utf8proc_tolower(c))};
}

Characters unless_mark(char32_t c) { return is_mark(c) ? Characters() : Characters{c}; }
Characters unless_nonspacing_mark(char32_t c) { return is_nonspacing_mark(c) ? Characters() : Characters{c}; }
Characters with_ideograph_apart(char32_t c) { return is_ideograph(c) ? Characters{' ', c, ' '} : Characters{c}; }

Characters cleaned_for_bert(char32_t c) {
  if (c == 0xfffd || (is_control(c) && c != '\t' && c != '\n' && c != '\r')) return {};
  return {is_space(c) ? U' ' : c};
}

Characters cleaned_for_nmt(char32_t c) {
  constexpr std::u32string_view kSpaces = U"\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd";
  if (kSpaces.find(c) != std::u32string_view::npos) return {' '};
  return (c > 0 && c < ' ') || c == 0x7f || c == 0x8f || c == 0x9f ? Characters() : Characters{c};
}

Rewrite stripping(bool left, bool right) {
  return [=](const Piece& piece, Draft& out) {
    const Piece rest = piece.part(left ? skip_spaces(piece.text, 0) : 0);
    out.add(right ? rest.part(0, skip_spaces_back(rest.text, rest.text.size())) : rest);
  };
}

Rewrite prepending(std::string prefix) {
  return [prefix = std::move(prefix)](const Piece& piece, Draft& out) {
    out.add(prefix, piece.gap(0));
    out.add(piece);
  };
}

Rewrite replacing(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](const Piece& piece, Draft& out) {
    for_each_part(piece.text, pattern, [&](size_t begin, size_t end, bool is_match) {
      if (!is_match) return out.add(piece.part(begin, end));
      out.add(replacement, begin < end ? piece.origin(begin, end) : piece.gap(begin));
    });
  };
}

std::vector<Rewrite> bert_rewrites(const Json& step) {
  const bool lowercases = flag_field(step, "lowercase", true);
  std::vector<Rewrite> rewrites;
  if (flag_field(step, "clean_text", true)) rewrites.emplace_back(map_characters<cleaned_for_bert>);
  if (flag_field(step, "handle_chinese_chars", true)) rewrites.emplace_back(map_characters<with_ideograph_apart>);
  if (flag_field(step, "strip_accents", lowercases)) {
    rewrites.emplace_back(NormalForm());
    rewrites.emplace_back(map_characters<unless_nonspacing_mark>);
  }
  if (lowercases) rewrites.emplace_back(map_characters<lowered>);
  return rewrites;
}

std::vector<Rewrite> read_rewrites(const Json& step) {
  const std::string& type = text_field(step, "type");
  if (type == "BertNormalizer") return bert_rewrites(step);
  if (type == "ByteLevel") return {spell_bytes};
  if (type == "Lowercase") return {map_characters<lowered>};
  if (type == "NFC") return {NormalForm{.is_composed = true}};
  if (type == "NFD") return {NormalForm()};
  if (type == "NFKC") return {NormalForm{.is_composed = true, .is_compatible = true}};
  if (type == "NFKD") return {NormalForm{.is_compatible = true}};
  if (type == "Nmt") return {map_characters<cleaned_for_nmt>};
  if (type == "Precompiled") return {Charsmap(text_field(step, "precompiled_charsmap"))};
  if (type == "Prepend") return {prepending(text_field(step, "prepend"))};
  if (type == "Replace") return {replacing(read_pattern(step), text_field(step, "content"))};
  if (type == "Strip") return {stripping(flag_field(step, "strip_left", true), flag_field(step, "strip_right", true))};
  if (type == "StripAccents") return {map_characters<unless_mark>};
  fail("the normalizer '{:.60}' is not supported", type);
}

}  // namespace

Normalizer::Normalizer(const Json& description) {
  for (const Json* step : steps_of(description, "normalizers")) {
    for (Rewrite& rewrite : read_rewrites(*step)) steps_.push_back(std::move(rewrite));
  }
}

Piece Normalizer::normalize(Piece piece, Drafts& drafts) const {
  const size_t limit = growth_limit(piece.text.size());
  for (size_t i = 0; i < steps_.size() && !piece.text.empty(); ++i) {
    Draft& draft = drafts[i % 2];
    draft.restart(limit);
    steps_[i](piece, draft);
    piece = draft.piece();
  }
  return piece;
}

}  // namespace gradloom::text::tokenizer
