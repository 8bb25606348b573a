// The cutting of text into the words that the model sees, one at a time.
#pragma once

#include <span>
#include <variant>

#include "text/tokenizer/pattern.h"

namespace gradloom::text::tokenizer {

struct Split {
  // What becomes of a match.
  enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool is_inverted = false;
};

class PreTokenizer {
 public:
  using Step = std::variant<Split, Rewrite>;
  using TakeWord = std::function<void(const Piece&)>;

  explicit PreTokenizer(const Json& description);

  // No word is empty.
  void for_each_word(const Piece& piece, const TakeWord& take) const;

 private:
  // Each word goes through all the steps before the next is cut, so a step needs one draft, of the size of a word.
  void run_from(size_t step, const Piece& piece, std::span<Draft> drafts, const TakeWord& take) const;

  std::vector<Step> steps_;
};

// The settings that Metaspace's pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepends { kAlways, kFirst, kNever };

  explicit Metaspace(const Json& step);

  std::string replacement;
  Prepends prepends = Prepends::kAlways;
};

}  // namespace gradloom::text::tokenizer
