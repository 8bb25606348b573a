#include "text/tokenizer/added_tokens.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/pattern.h"

namespace gradloom::text::tokenizer {
namespace {

bool is_word_character_at(std::string_view text, size_t at) {
  static const Pattern kWordCharacter = regex_pattern(strf("[{}]", kWordClass));
  return kWordCharacter(text.substr(at, next_character(text, at) - at), 0).has_value();
}

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !is_word_character_at(text, previous_character(text, begin))) &&
         (end == text.size() || !is_word_character_at(text, end));
}

}  // namespace

AddedTokens::AddedTokens(const Json& list, const Vocabulary& vocabulary, const Normalizer& normalizer) {
  check(list.is_null() || list.is_array(), "'added_tokens' must be a list");
  // The library takes no notice of the ids in the list. It numbers new tokens on from the size of the vocabulary.
  auto next_id = static_cast<TokenId>(vocabulary.entries().size());
  Normalizer::Drafts drafts;
  for (const Json& entry : list) {
    const std::string& content = text_field(entry, "content");
    if (content.empty()) continue;
    const TokenId id = id_of(content).value_or(vocabulary.id_of(content).value_or(next_id));
    next_id = std::max(next_id, id + 1);
    const bool is_special = flag_field(entry, "special", false);
    const bool is_normalized = flag_field(entry, "normalized", !is_special);
    const AddedToken& token = tokens_[id] = {
        .text = std::string(is_normalized ? normalizer.normalize({content}, drafts).text : content),
        .is_special = is_special,
        .is_whole_word = flag_field(entry, "single_word", false),
        .takes_spaces_before = flag_field(entry, "lstrip", false),
        .takes_spaces_after = flag_field(entry, "rstrip", false),
    };
    ids_[content] = id;
    (is_normalized ? normalized_ : original_).add(token.text, id);
  }
}

void AddedTokens::pick_out(const Piece& piece, Stage stage, Encoding& out, const TakeText& take) const {
  const Trie& trie = stage == Stage::kOriginal ? original_ : normalized_;
  const std::string_view text = piece.text;
  size_t done = 0, end_of_spaces = 0;
  // As in the library, the search goes on right after a token, even through spaces that the token took.
  for (size_t at = 0; at < text.size() && !trie.empty();) {
    const std::optional<Trie::Match> match = trie.longest_prefix(text.substr(at));
    if (!match) {
      ++at;
      continue;
    }
    const AddedToken& token = tokens_.at(match->value);
    size_t begin = std::exchange(at, at + match->size), end = at;
    if (token.is_whole_word && !stands_alone(text, begin, end)) continue;
    if (token.takes_spaces_before)
      begin = begin < done ? done : done + skip_spaces_back(text.substr(done), begin - done);
    if (token.takes_spaces_after) end = end_of_spaces = skip_spaces(text, std::max(end, end_of_spaces));
    if (begin > done) take(piece.part(done, begin));
    if (begin < end) add_token(out, match->value, piece, begin, end);
    done = end;
  }
  if (done < text.size()) take(piece.part(done));
}

const AddedToken* AddedTokens::find(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

std::optional<TokenId> AddedTokens::id_of(std::string_view content) const {
  const auto found = ids_.find(std::string(content));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace gradloom::text::tokenizer
