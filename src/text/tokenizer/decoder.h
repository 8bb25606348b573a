// From tokens back to text.
#pragma once

#include <functional>

#include "text/tokenizer/fields.h"

namespace gradloom::text::tokenizer {

class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  // Changes the tokens in place, to no more than `limit` bytes in all.
  using Step = std::function<void(Tokens& tokens, size_t limit)>;

  explicit Decoder(const Json& description);

  std::string decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  const char* separator_;
};

}  // namespace gradloom::text::tokenizer
