#include "text/tokenizer/vocabulary.h"

#include <algorithm>

#include "base/error.h"

namespace gradloom::text::tokenizer {

Vocabulary::Vocabulary(const Json& vocab) {
  check(vocab.is_structured(), "the model has no 'vocab'");
  entries_.reserve(vocab.size());
  if (vocab.is_array()) {
    for (const Json& entry : vocab) {
      entries_.push_back({entry.at(0).get<std::string>(), static_cast<TokenId>(entries_.size())});
    }
  } else {
    for (const auto& [token, id] : vocab.get_ref<const Json::object_t&>())
      entries_.push_back({token, whole_number(id)});
    std::ranges::sort(entries_, {}, &Entry::id);
  }
  ids_.reserve(entries_.size());
  for (const auto& [token, id] : entries_) ids_[token] = id;
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) byte_ids_[byte] = id_of(strf("<0x{:02X}>", byte));
}

const std::string* Vocabulary::token_of(TokenId id) const {
  const auto found = std::ranges::lower_bound(entries_, id, {}, &Entry::id);
  return found != entries_.end() && found->id == id ? &found->token : nullptr;
}

TokenId Vocabulary::id_for_unknown(std::string_view token) const {
  const std::optional<TokenId> id = id_of(token);
  check(id.has_value(), "the text needs the token for unknown text, '{:.60}', which is not in the vocabulary", token);
  return *id;
}

bool Vocabulary::can_spell(std::string_view bytes) const {
  return std::ranges::all_of(bytes, [&](std::uint8_t byte) { return byte_ids_[byte].has_value(); });
}

}  // namespace gradloom::text::tokenizer
