// Text to token ids and back, as a tokenizer.json of Hugging Face's `tokenizers` library describes it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"

namespace gradloom::text {

using TokenId = std::int32_t;
using TokenIds = std::vector<TokenId>;

struct Encoding {
  TokenIds ids;
  // For each token, the bytes of the text that it stands for, with any space that it holds. They never go backwards.
  // Tokens that share one character each have all of it, and a token that stands for no text has none.
  std::vector<Interval> spans;
};

// One text or a pair, with the special tokens that the post-processor puts around them.
struct Framed {
  TokenIds ids;
  TokenIds type_ids;
  std::vector<int> texts;  // for each token: 0 or 1 for the text that it is from, or -1 if the frame added it
};

// Several threads may use one at once. The padding and truncation that the file stores are ignored.
class Tokenizer {
 public:
  // From the contents of the file. Fails, by name, on a part that it lacks.
  explicit Tokenizer(std::string_view json);

  // Finds the added tokens in the text, and adds none. Fails unless the text is UTF-8.
  Encoding encode(std::string_view text) const;
  // `second` is null for a single text.
  Framed frame(const TokenIds& first, const TokenIds* second = nullptr) const;
  // Bytes that make no whole character become U+FFFD. An id that has no token is left out.
  std::string decode(std::span<const TokenId> ids, bool skips_special) const;

  std::optional<TokenId> id_of(std::string_view token) const;
  // Whether it is among the added tokens, and whether it is one of those that are marked as special.
  bool is_added(TokenId id) const;
  bool is_special(TokenId id) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace gradloom::text
