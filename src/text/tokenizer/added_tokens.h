// The tokens that are picked out of the text whole, before the model sees it.
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/trie.h"
#include "text/tokenizer/vocabulary.h"

namespace gradloom::text::tokenizer {

struct AddedToken {
  std::string text;  // as it is searched for
  bool is_special = false;
  bool is_whole_word = false;
  bool takes_spaces_before = false;
  bool takes_spaces_after = false;
};

class AddedTokens {
 public:
  // Some are looked for in the original text, and the others in what the normalizer makes of the rest.
  enum class Stage { kOriginal, kNormalized };
  using TakeText = std::function<void(const Piece&)>;

  AddedTokens(const Json& list, const Vocabulary& vocabulary, const Normalizer& normalizer);

  // Adds those that it finds to `out`, and in their turn hands on the parts between them, of which none is empty.
  void pick_out(const Piece& piece, Stage stage, Encoding& out, const TakeText& take) const;

  // Null if it is not among them.
  const AddedToken* find(TokenId id) const;
  std::optional<TokenId> id_of(std::string_view content) const;

 private:
  std::unordered_map<TokenId, AddedToken> tokens_;
  std::unordered_map<std::string, TokenId> ids_;
  Trie original_;
  Trie normalized_;
};

}  // namespace gradloom::text::tokenizer
