// Byte-pair encoding: a word starts as its characters, and neighbours are merged in the order of a list.
#include <algorithm>
#include <memory_resource>
#include <queue>
#include <variant>

#include "text/tokenizer/model.h"
#include "text/tokenizer/pair_map.h"

namespace gradloom::text::tokenizer {
namespace {

// A merge is a pair of tokens, or in older files one string with a space between them.
std::pair<std::string_view, std::string_view> sides_of(const Json& merge) {
  if (merge.is_array() && merge.size() == 2) {
    return {merge[0].get_ref<const std::string&>(), merge[1].get_ref<const std::string&>()};
  }
  check(merge.is_string(), "a merge must be two tokens");
  const std::string_view line = merge.get_ref<const std::string&>();
  check(std::ranges::count(line, ' ') == 1, "the merge '{:.60}' is not two tokens", line);
  const size_t space = line.find(' ');
  return {line.substr(0, space), line.substr(space + 1)};
}

class Bpe {
 public:
  Bpe(const Json& description, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        prefix_(text_field(description, "continuing_subword_prefix", "")),
        suffix_(text_field(description, "end_of_word_suffix", "")),
        falls_back_on_bytes_(flag_field(description, "byte_fallback", false)),
        fuses_unknown_(flag_field(description, "fuse_unk", false)),
        prefers_whole_words_(flag_field(description, "ignore_merges", false)) {
    const Json& dropout = field(description, "dropout");
    check(dropout.is_null() || dropout == 0, "BPE's dropout is not supported");
    check(prefix_.size() + suffix_.size() <= kLongestAffixes, "BPE's prefix and suffix are too long");
    if (!field(description, "unk_token").is_null()) unknown_ = text_field(description, "unk_token");
    for (char32_t c = 0; c < kTabledCharacters; ++c) character_ids_.push_back(vocabulary.id_of(utf8_of(c)));
    read_merges(list_field(description, "merges"));
  }

  void operator()(const Piece& word, Encoding& out) const {
    if (prefers_whole_words_) {
      if (const auto id = vocabulary_.id_of(word.text)) return add_token(out, *id, word, 0, word.text.size());
    }
    for (size_t begin = 0, end = 0; begin < word.text.size(); begin = end) {
      end = next_seam(word.text, begin);
      add_tokens(word.part(begin, end), out);
    }
  }

 private:
  static constexpr TokenId kMergedAway = -1;
  static constexpr char32_t kTabledCharacters = 0x800;
  static constexpr size_t kLongestAffixes = 64;

  struct Merge {
    std::int32_t rank = 0;
    TokenId result = 0;
  };

  // An item of a linked list.
  struct Symbol {
    TokenId id;
    Span span;
    std::int32_t previous;
    std::int32_t next;
  };
  using Symbols = std::pmr::vector<Symbol>;

  struct Candidate {
    std::uint64_t order;  // the rank, and then the place of the left symbol
    TokenId result;

    bool operator<(const Candidate& other) const { return order > other.order; }
  };

  void read_merges(const Json::array_t& merges) {
    const auto id_of = [&](std::string_view token) {
      const std::optional<TokenId> id = vocabulary_.id_of(token);
      check(id.has_value(), "a merge needs the token '{:.60}', which is not in the vocabulary", token);
      return *id;
    };
    std::int32_t rank = 0;
    std::string joined;
    for (const Json& merge : merges) {
      if (merge.is_string() && merge.get_ref<const std::string&>().starts_with("#version")) continue;
      const auto [left, right] = sides_of(merge);
      joined.assign(left).append(right.substr(std::min(prefix_.size(), right.size())));
      merges_.find_or_add(id_of(left), id_of(right)) = {rank++, id_of(joined)};
      if (left.empty() || right.empty()) continue;
      joins_.find_or_add(character_at(left, previous_character(left, left.size())), character_at(right, 0));
    }
  }

  bool has_affixes() const { return !prefix_.empty() || !suffix_.empty(); }

  std::optional<TokenId> id_of_character(char32_t c) const {
    return c < kTabledCharacters ? character_ids_[c] : vocabulary_.id_of(utf8_of(c));
  }

  // To Llama 2 and its like a whole text is one word. Nothing merges across two characters that no merge joins, so the
  // word is taken in parts that end at such places, which keeps the queue of merges short.
  size_t next_seam(std::string_view word, size_t begin) const {
    constexpr size_t kShortestPart = 24;
    for (size_t at = begin + kShortestPart; at < word.size() && !has_affixes(); ++at) {
      if (is_continuation(word[at])) continue;
      const char32_t before = character_at(word, previous_character(word, at)), after = character_at(word, at);
      if (joins_.find(before, after) == nullptr && id_of_character(before) && id_of_character(after)) return at;
    }
    return word.size();
  }

  void add_tokens(const Piece& part, Encoding& out) const {
    std::array<std::byte, 4096> room;  // so that an ordinary word allocates nothing
    std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
    Symbols symbols(&memory);
    spell(part.text, symbols);
    merge(symbols);
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kMergedAway) add_token(out, symbol.id, part, symbol.span.begin, symbol.span.end);
    }
  }

  // A character that has no token is dropped, unless bytes or the token for unknown text can stand for it.
  void spell(std::string_view word, Symbols& symbols) const {
    symbols.reserve(word.size());
    const auto add = [&](TokenId id, Span span) {
      const auto place = static_cast<std::int32_t>(symbols.size());
      symbols.push_back({id, span, place - 1, place + 1});
    };
    std::optional<Span> unknown;  // as in the library, it waits for the next known character, even past bytes
    const auto add_unknown = [&] {
      if (unknown) add(vocabulary_.id_for_unknown(*unknown_), *unknown);
      unknown.reset();
    };
    std::string affixed;
    for_each_character(word, [&](char32_t c, size_t begin, size_t end) {
      std::string_view token = word.substr(begin, end - begin);
      if (has_affixes()) {
        token = affixed.assign(begin > 0 ? prefix_ : "").append(token).append(end == word.size() ? suffix_ : "");
      }
      if (const auto id = has_affixes() ? vocabulary_.id_of(token) : id_of_character(c)) {
        add_unknown();
        add(*id, {begin, end});
      } else if (falls_back_on_bytes_ && vocabulary_.can_spell(token)) {
        for (const char byte : token) add(vocabulary_.id_of_byte(byte), {begin, end});
      } else if (unknown_) {
        if (!fuses_unknown_) add_unknown();
        unknown = Span(unknown ? unknown->begin : begin, end);
      }
    });
    add_unknown();
  }

  void merge(Symbols& symbols) const {
    const auto count = static_cast<std::int32_t>(symbols.size());
    const auto merge_at = [&](std::int32_t left) -> const Merge* {
      if (left < 0 || symbols[left].id == kMergedAway || symbols[left].next == count) return nullptr;
      return merges_.find(symbols[left].id, symbols[symbols[left].next].id);
    };
    std::pmr::vector<Candidate> heap(symbols.get_allocator());
    heap.reserve(count);
    std::priority_queue queue(std::less<>(), std::move(heap));
    const auto offer = [&](std::int32_t left) {
      if (const Merge* merge = merge_at(left)) {
        queue.push({static_cast<std::uint64_t>(merge->rank) << 32 | left, merge->result});
      }
    };
    for (std::int32_t left = 0; left < count; ++left) offer(left);
    while (!queue.empty()) {
      const Candidate candidate = queue.top();
      queue.pop();
      const auto left = static_cast<std::int32_t>(candidate.order);
      // Either symbol may have gone into another merge since this one was offered.
      const Merge* merge = merge_at(left);
      if (!merge || merge->result != candidate.result) continue;
      Symbol &first = symbols[left], &second = symbols[first.next];
      first = {
          merge->result, {first.span.begin, std::max(first.span.end, second.span.end)}, first.previous, second.next};
      second.id = kMergedAway;
      if (first.next < count) symbols[first.next].previous = left;
      offer(first.previous);
      offer(left);
    }
  }

  const Vocabulary& vocabulary_;
  std::string prefix_;
  std::string suffix_;
  bool falls_back_on_bytes_;
  bool fuses_unknown_;
  bool prefers_whole_words_;
  std::optional<std::string> unknown_;
  std::vector<std::optional<TokenId>> character_ids_;
  PairMap<Merge> merges_;
  PairMap<std::monostate> joins_;  // the pairs of characters that meet in some merge
};

}  // namespace

WordModel read_bpe(const Json& description, const Vocabulary& vocabulary) { return Bpe(description, vocabulary); }

}  // namespace gradloom::text::tokenizer
