#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/characters.h"

namespace gradloom::text::tokenizer {
namespace {

using Behavior = Split::Behavior;
using Steps = std::vector<PreTokenizer::Step>;

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Behavior read_behavior(const Json& step) {
  const std::string name = text_field(step, "behavior", "Isolated");
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  fail("the behavior '{:.60}' is not supported", name);
}

bool stay_together(Behavior behavior, bool first_is_match, bool second_is_match) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious: return !first_is_match && second_is_match;
    case Behavior::kMergedWithNext: return first_is_match && !second_is_match;
    case Behavior::kContiguous: return first_is_match == second_is_match;
    default: return false;
  }
}

// Some of the parts may be empty.
template <class Take>
void cut(const Piece& piece, const Split& split, const Take& take) {
  size_t start = 0;
  bool was_match = false;
  for_each_part(piece.text, split.pattern, [&](size_t begin, size_t end, bool is_found) {
    const bool is_match = is_found != split.is_inverted;
    if (!stay_together(split.behavior, was_match, is_match)) {
      take(piece.part(start, begin));
      start = is_match && split.behavior == Behavior::kRemoved ? end : begin;
    }
    was_match = is_match;
  });
  take(piece.part(start));
}

void begin_with_space(const Piece& piece, Draft& out) {
  if (!piece.text.starts_with(' ')) out.add(U' ', piece.gap(0));
  out.add(piece);
}

Steps byte_level_steps(const Json& step) {
  Steps steps;
  if (flag_field(step, "add_prefix_space", true)) steps.emplace_back(begin_with_space);
  if (flag_field(step, "use_regex", true)) steps.emplace_back(Split{regex_pattern(kGpt2Words)});
  steps.emplace_back(spell_bytes);
  return steps;
}

void mark_spaces(const Metaspace& metaspace, const Piece& piece, Draft& out) {
  const bool wants_mark = metaspace.prepends == Metaspace::Prepends::kAlways ||
                          (metaspace.prepends == Metaspace::Prepends::kFirst && piece.gap(0).begin == 0);
  if (wants_mark && !piece.text.starts_with(' ') && !piece.text.starts_with(metaspace.replacement)) {
    out.add(metaspace.replacement, piece.gap(0));
  }
  for (size_t i = 0; i < piece.text.size(); ++i) {
    out.add(piece.text[i] == ' ' ? metaspace.replacement : piece.text.substr(i, 1), piece.origin(i, i + 1));
  }
}

Steps metaspace_steps(const Json& step) {
  const Metaspace metaspace(step);
  Steps steps = {std::bind_front(mark_spaces, metaspace)};
  if (flag_field(step, "split", true)) {
    steps.emplace_back(Split{literal_pattern(metaspace.replacement), Behavior::kMergedWithNext});
  }
  return steps;
}

Steps read_steps(const Json& step) {
  const std::string& type = text_field(step, "type");
  const Split at_spaces{character_pattern(is_space), Behavior::kRemoved};
  if (type == "BertPreTokenizer") return {at_spaces, Split{character_pattern(is_punctuation)}};
  if (type == "ByteLevel") return byte_level_steps(step);
  if (type == "CharDelimiterSplit") {
    return {Split{literal_pattern(character_field(step, "delimiter")), Behavior::kRemoved}};
  }
  if (type == "Digits") {
    const bool is_each_apart = flag_field(step, "individual_digits", false);
    return {Split{character_pattern(is_numeral), is_each_apart ? Behavior::kIsolated : Behavior::kContiguous}};
  }
  if (type == "Metaspace") return metaspace_steps(step);
  if (type == "Punctuation") return {Split{character_pattern(is_punctuation), read_behavior(step)}};
  if (type == "Split") return {Split{read_pattern(step), read_behavior(step), flag_field(step, "invert", false)}};
  if (type == "Whitespace") {
    return {Split{regex_pattern(strf("[{0}]+|[^{0}\\s]+", kWordClass)), Behavior::kRemoved, true}};
  }
  if (type == "WhitespaceSplit") return {at_spaces};
  fail("the pre-tokenizer '{:.60}' is not supported", type);
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& description) {
  for (const Json* step : steps_of(description, "pretokenizers")) {
    for (Step& part : read_steps(*step)) steps_.push_back(std::move(part));
  }
  // Each can multiply the number of words, which no limit on the size of one word would notice.
  constexpr int kMostRewrites = 4;
  const auto is_rewrite = [](const Step& step) { return std::holds_alternative<Rewrite>(step); };
  check(std::ranges::count_if(steps_, is_rewrite) <= kMostRewrites,
        "the pre-tokenizer rewrites the text more than {} times", kMostRewrites);
}

void PreTokenizer::for_each_word(const Piece& piece, const TakeWord& take) const {
  std::vector<Draft> drafts(steps_.size());
  run_from(0, piece, drafts, take);
}

void PreTokenizer::run_from(size_t step, const Piece& piece, std::span<Draft> drafts, const TakeWord& take) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return take(piece);
  const auto go_on = [&](const Piece& result) { run_from(step + 1, result, drafts, take); };
  if (const auto* split = std::get_if<Split>(&steps_[step])) return cut(piece, *split, go_on);
  drafts[step].restart(growth_limit(piece.text.size()));
  std::get<Rewrite>(steps_[step])(piece, drafts[step]);
  go_on(drafts[step].piece());
}

Metaspace::Metaspace(const Json& step) : replacement(character_field(step, "replacement")) {
  const std::string scheme = text_field(step, "prepend_scheme", "always");
  check(scheme == "always" || scheme == "first" || scheme == "never", "the prepend_scheme '{:.60}' is not supported",
        scheme);
  if (scheme == "first") prepends = Prepends::kFirst;
  if (scheme == "never" || !flag_field(step, "add_prefix_space", true)) prepends = Prepends::kNever;
}

}  // namespace gradloom::text::tokenizer
