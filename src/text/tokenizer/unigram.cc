// Unigram: each token has a score, and a word is cut where the sum is highest.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <memory_resource>

#include "text/tokenizer/model.h"
#include "text/tokenizer/trie.h"

namespace gradloom::text::tokenizer {
namespace {

// The library reads a number by rounding its digits to a double and dividing that by a power of ten, which can be off
// in the last bit. That bit decides between cuts that would tie, such as "xx x" and "x xx".
double as_the_library_reads(double score) {
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.begin(), text.end(), std::abs(score), std::chars_format::fixed).ptr;
  std::uint64_t digits = 0;
  double scale = 0;
  if (end == text.end() || std::abs(score) >= 1e15) return score;
  for (const char digit : std::string_view(text.data(), end)) {
    scale = digit == '.' ? 1 : scale * 10;
    if (digit != '.') digits = digits * 10 + (digit - '0');
  }
  return std::copysign(static_cast<double>(digits) / std::max(scale, 1.0), score);
}

class Unigram {
 public:
  Unigram(const Json& description, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), falls_back_on_bytes_(flag_field(description, "byte_fallback", false)) {
    constexpr double kUnknownPenalty = 10;
    for (const Json& entry : list_field(description, "vocab")) {
      scores_.push_back(as_the_library_reads(entry.at(1).get<double>()));
    }
    check(!scores_.empty(), "the vocabulary is empty");
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    for (const auto& [token, id] : vocabulary.entries()) tokens_.add(token, id);
    if (const Json& id = field(description, "unk_id"); !id.is_null()) unknown_ = whole_number(id);
    check(unknown_ < std::ssize(scores_), "the unk_id {} is not in the vocabulary", unknown_);
  }

  void operator()(const Piece& word, Encoding& out) const {
    std::array<std::byte, 4096> room;  // so that an ordinary word allocates nothing
    std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
    Paths paths(word.text.size() + 1, &memory);
    find_paths(word.text, paths);

    std::pmr::vector<std::uint32_t> ends(&memory);  // of the best path's tokens, from the last to the first
    for (std::uint32_t end = word.text.size(); end > 0; end = paths[end].last_begin) {
      const bool is_fused = paths[end].last_id == unknown_ && !ends.empty() && paths[ends.back()].last_id == unknown_;
      if (!is_fused) ends.push_back(end);
    }
    for (size_t begin = 0; !ends.empty(); begin = ends.back(), ends.pop_back()) {
      const TokenId id = paths[ends.back()].last_id;
      if (id == unknown_) {
        add_unknown(word.part(begin, ends.back()), out);
      } else {
        add_token(out, id, word, begin, ends.back());
      }
    }
  }

 private:
  static constexpr TokenId kNone = -1;

  // The best way to cut the bytes before some place.
  struct Path {
    double score = 0;
    std::uint32_t last_begin = 0;
    TokenId last_id = kNone;
  };
  using Paths = std::pmr::vector<Path>;

  void find_paths(std::string_view word, Paths& paths) const {
    for_each_character(word, [&](char32_t character, size_t begin, size_t end) {
      const auto offer = [&](size_t until, TokenId id, double score) {
        const Path path = {paths[begin].score + score, static_cast<std::uint32_t>(begin), id};
        const bool is_better = paths[until].last_id == kNone || path.score > paths[until].score;
        if (is_better) paths[until] = path;
        return is_better;
      };
      bool is_known = false;
      tokens_.for_each_prefix(word.substr(begin), [&](Trie::Match match) {
        offer(begin + match.size, match.value, scores_[match.value]);
        is_known |= begin + match.size == end;
      });
      if (!is_known && offer(end, unknown_, unknown_score_) && unknown_ == kNone) {
        fail("the tokenizer has no token for '{}', and no unk_id", utf8_of(character));
      }
    });
  }

  void add_unknown(const Piece& run, Encoding& out) const {
    const std::optional<TokenId> id = vocabulary_.id_of(run.text);
    if (id || !falls_back_on_bytes_ || !vocabulary_.can_spell(run.text)) {
      return add_token(out, id.value_or(unknown_), run, 0, run.text.size());
    }
    for_each_character(run.text, [&](char32_t /*character*/, size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) add_token(out, vocabulary_.id_of_byte(run.text[i]), run, begin, end);
    });
  }

  const Vocabulary& vocabulary_;
  bool falls_back_on_bytes_;
  TokenId unknown_ = kNone;
  double unknown_score_;
  std::vector<double> scores_;
  Trie tokens_;
};

}  // namespace

WordModel read_unigram(const Json& description, const Vocabulary& vocabulary) {
  return Unigram(description, vocabulary);
}

}  // namespace gradloom::text::tokenizer
