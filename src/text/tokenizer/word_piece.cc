// WordPiece: the longest token that fits is taken again and again, and a word that cannot be finished is unknown.
#include <algorithm>

#include "text/tokenizer/model.h"
#include "text/tokenizer/trie.h"

namespace gradloom::text::tokenizer {
namespace {

class WordPiece {
 public:
  WordPiece(const Json& description, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(text_field(description, "unk_token")),
        most_characters_(whole_number(field(description, "max_input_chars_per_word"))) {
    const std::string& prefix = text_field(description, "continuing_subword_prefix");
    for (const auto& [token, id] : vocabulary.entries()) {
      beginnings_.add(token, id);
      if (token.starts_with(prefix)) continuations_.add(std::string_view(token).substr(prefix.size()), id);
    }
  }

  void operator()(const Piece& word, Encoding& out) const {
    const size_t before = out.ids.size();
    if (add_tokens(word, out)) return;
    out.ids.resize(before);
    out.spans.resize(before);
    add_token(out, vocabulary_.id_for_unknown(unknown_), word, 0, word.text.size());
  }

 private:
  bool add_tokens(const Piece& word, Encoding& out) const {
    if (std::ssize(word.text) - std::ranges::count_if(word.text, is_continuation) > most_characters_) return false;
    for (size_t at = 0; at < word.text.size();) {
      const auto match = (at == 0 ? beginnings_ : continuations_).longest_prefix(word.text.substr(at));
      if (!match) return false;
      add_token(out, match->value, word, at, at + match->size);
      at += match->size;
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  std::string unknown_;
  std::int32_t most_characters_;
  Trie beginnings_;
  Trie continuations_;
};

}  // namespace

WordModel read_word_piece(const Json& description, const Vocabulary& vocabulary) {
  return WordPiece(description, vocabulary);
}

}  // namespace gradloom::text::tokenizer
