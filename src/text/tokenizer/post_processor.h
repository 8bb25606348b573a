// The special tokens that go around one text or a pair.
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/tokenizer.h"

namespace gradloom::text::tokenizer {

class PostProcessor {
 public:
  explicit PostProcessor(const Json& description);

  Framed frame(const TokenIds& first, const TokenIds* second) const;

 private:
  static constexpr int kNoText = -1;

  // One of the texts, or else the token `id`.
  struct Slot {
    int text = kNoText;
    TokenId type_id = 0;
    TokenId id = 0;
  };
  using Slots = std::vector<Slot>;

  static Slots read_template(const Json& step, const char* name, int texts);
  void read(const Json& step);

  Slots single_ = {{0, 0}};
  Slots pair_ = {{0, 0}, {1, 1}};
};

}  // namespace gradloom::text::tokenizer
