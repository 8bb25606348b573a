#pragma once

#include <optional>
#include <string_view>

#include "base/error.h"
#include "text/tokenizer/pair_map.h"

namespace gradloom::text::tokenizer {

// Finds the keys that a text begins with. Each has a value that is not negative.
class Trie {
 public:
  struct Match {
    size_t size;
    std::int32_t value;
  };

  // An empty key is never found. A key that comes again takes the new value.
  void add(std::string_view key, std::int32_t value) {
    // This bounds the work at each place in a text.
    constexpr size_t kLongestKey = 4096;
    check(key.size() <= kLongestKey, "the token '{:.20}...' is longer than {} bytes", key, kLongestKey);
    Edge* edge = nullptr;
    for (const std::uint8_t byte : key) {
      edge = &edges_.find_or_add(edge ? edge->node : kRoot, byte);
      if (edge->node == kRoot) edge->node = static_cast<std::int32_t>(edges_.size());
    }
    if (edge) edge->value = value;
  }

  // From the shortest to the longest.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    std::int32_t node = kRoot;
    for (size_t i = 0; i < text.size(); ++i) {
      const Edge* edge = edges_.find(node, static_cast<std::uint8_t>(text[i]));
      if (!edge) return;
      if (edge->value >= 0) visit(Match{i + 1, edge->value});
      node = edge->node;
    }
  }

  std::optional<Match> longest_prefix(std::string_view text) const {
    std::optional<Match> longest;
    for_each_prefix(text, [&](Match match) { longest = match; });
    return longest;
  }

  bool empty() const { return edges_.size() == 0; }

 private:
  static constexpr std::int32_t kRoot = 0;

  struct Edge {
    std::int32_t node = kRoot;
    std::int32_t value = -1;
  };

  PairMap<Edge> edges_;  // by the node that they leave and their byte
};

}  // namespace gradloom::text::tokenizer
