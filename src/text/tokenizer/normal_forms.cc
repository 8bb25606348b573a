#include "text/tokenizer/normal_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>

#include "text/tokenizer/characters.h"

namespace gradloom::text::tokenizer {
namespace {

// Zero for a starter, which marks attach to.
int combining_class(char32_t c) { return has_normal_forms(c) ? utf8proc_get_property(c)->combining_class : 0; }

std::optional<char32_t> composite_of(char32_t starter, char32_t next) {
  std::array<utf8proc_int32_t, 2> pair = {static_cast<int>(starter), static_cast<int>(next)};
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), pair.size(), kOptions) != 1 || !has_normal_forms(pair[0])) return {};
  return pair[0];
}

// Decomposed characters, from a starter on, that what follows may yet reorder or combine with.
class Cluster {
 public:
  Cluster(bool is_composed, Draft& out) : is_composed_(is_composed), out_(out) {}

  void add(char32_t c, Span origin) {
    if (c < 0x80 || combining_class(c) == 0) {
      settle();
      // Hangul and some vowel signs are made of two starters, of which the second is never ASCII.
      if (is_composed_ && c >= 0x80 && characters_.size() == 1 && absorb(c, origin, 1)) return;
      write();
    }
    characters_.push_back(c);
    origins_.push_back(origin);
  }

  void finish() {
    settle();
    write();
  }

 private:
  // The origins stay where they are, so that they never go backwards.
  void settle() {
    if (characters_.size() < 2) return;
    if (!std::ranges::is_sorted(characters_, {}, combining_class)) {
      std::ranges::stable_sort(characters_, {}, combining_class);
    }
    if (!is_composed_) return;
    size_t kept = 1;
    for (size_t i = 1; i < characters_.size(); ++i) {
      const bool is_blocked = combining_class(characters_[kept - 1]) == combining_class(characters_[i]);
      if (!is_blocked && absorb(characters_[i], origins_[i], kept)) continue;
      characters_[kept] = characters_[i];
      origins_[kept++] = origins_[i];
    }
    characters_.resize(kept);
    origins_.erase(origins_.begin() + kept, origins_.end());
  }

  // Joins `c` to the starter if it can. The first `count` characters then reach to its end.
  bool absorb(char32_t c, Span origin, size_t count) {
    const std::optional<char32_t> composite = composite_of(characters_[0], c);
    if (!composite) return false;
    characters_[0] = *composite;
    for (size_t i = 0; i < count; ++i) origins_[i].end = origin.end;
    return true;
  }

  void write() {
    for (size_t i = 0; i < characters_.size(); ++i) out_.add(characters_[i], origins_[i]);
    characters_.clear();
    origins_.clear();
  }

  bool is_composed_;
  Draft& out_;
  std::vector<char32_t> characters_;
  std::vector<Span> origins_;
};

}  // namespace

void NormalForm::operator()(const Piece& piece, Draft& out) const {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, 18> parts{};  // as many as U+FDFA has, which Unicode promises to be the most
  Cluster cluster(is_composed, out);
  for_each_character(piece.text, [&](char32_t c, size_t begin, size_t end) {
    const Span origin = piece.origin(begin, end);
    if (c < 0x80 || !has_normal_forms(c)) return cluster.add(c, origin);
    const utf8proc_ssize_t count = utf8proc_decompose_char(c, parts.data(), parts.size(), options, nullptr);
    for (utf8proc_ssize_t i = 0; i < count; ++i) cluster.add(parts.at(i), origin);
  });
  cluster.finish();
}

}  // namespace gradloom::text::tokenizer
