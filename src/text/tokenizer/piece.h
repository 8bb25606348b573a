// Text on its way to the model, which remembers where in the original each of its bytes came from.
#pragma once

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace gradloom::text::tokenizer {

inline constexpr size_t kLongestText = std::numeric_limits<std::int32_t>::max();

// The most bytes that a text may be rewritten to. Unicode's worst case grows elevenfold, so only a file whose steps
// feed on each other comes near it.
inline size_t growth_limit(size_t size) { return std::min(1024 + 64 * size, kLongestText); }

inline void check_growth(size_t size, size_t limit) {
  if (size > limit) fail("the tokenizer rewrites a text to more than {} bytes", limit);
}

// A range of bytes. It is half the size of an Interval, since rewritten text has one for each byte.
struct Span {
  Span(size_t first, size_t past) : begin(first), end(past) {}

  std::uint32_t begin;
  std::uint32_t end;
};

struct Piece {
  std::string_view text;
  const Span* origins = nullptr;  // null while the text is part of the original, which it is from `offset` on
  size_t offset = 0;

  // The range must not be empty.
  Span origin(size_t begin, size_t end) const {
    return origins ? Span(origins[begin].begin, origins[end - 1].end) : Span(offset + begin, offset + end);
  }
  // The origin of something that is inserted at `at`, which is empty.
  Span gap(size_t at) const {
    const size_t place = at < text.size() ? origin(at, at + 1).begin : origin(at - 1, at).end;
    return {place, place};
  }
  Piece part(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), origins ? origins + begin : nullptr, offset + begin};
  }
  Piece part(size_t begin) const { return part(begin, text.size()); }
};

// Holds a piece that is being rewritten.
class Draft {
 public:
  void restart(size_t limit) {
    text_.clear();
    origins_.clear();
    limit_ = limit;
  }

  void add(std::string_view bytes, Span origin) {
    for (const char byte : bytes) add_byte(byte, origin);
  }
  void add(char32_t character, Span origin) {
    if (character < 0x80) return add_byte(static_cast<char>(character), origin);
    add(utf8_of(character), origin);
  }
  void add(const Piece& piece) {
    for (size_t i = 0; i < piece.text.size(); ++i) add_byte(piece.text[i], piece.origin(i, i + 1));
  }

  bool empty() const { return text_.empty(); }
  Piece piece() const { return {text_, origins_.data()}; }

 private:
  void add_byte(char byte, Span origin) {
    check_growth(text_.size() + 1, limit_);
    text_.push_back(byte);
    origins_.push_back(origin);
  }

  std::string text_;
  std::vector<Span> origins_;
  size_t limit_ = 0;
};

// Writes what a piece becomes to an empty draft. The piece is never empty.
using Rewrite = std::function<void(const Piece&, Draft&)>;

}  // namespace gradloom::text::tokenizer
