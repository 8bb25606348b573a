// Tokens by their ids, and ids by their tokens.
#pragma once

#include <array>
#include <unordered_map>

#include "text/tokenizer/fields.h"
#include "text/tokenizer/tokenizer.h"

namespace gradloom::text::tokenizer {

class Vocabulary {
 public:
  struct Entry {
    std::string token;
    TokenId id;
  };

  // From an object of ids, or from Unigram's list of tokens and scores, where the id is the place.
  explicit Vocabulary(const Json& vocab);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  std::optional<TokenId> id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  // Null if there is none.
  const std::string* token_of(TokenId id) const;

  // Fails if there is none, which a file is free to have as long as no text needs it.
  TokenId id_for_unknown(std::string_view token) const;

  // Byte fallback spells a character that has no token with those named <0x00> to <0xFF>.
  bool can_spell(std::string_view bytes) const;
  TokenId id_of_byte(std::uint8_t byte) const { return *byte_ids_[byte]; }

  // In the order of their ids, which may have gaps.
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, TokenId> ids_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
};

}  // namespace gradloom::text::tokenizer
