// How gradloom learns what a file means. Sources state facts, each with its reason, and one function weighs them. What
// that leaves open is a question for the user.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gradloom::onnx {

// From the weakest to the strongest.
enum class Strength : std::uint8_t {
  kDoubt,       // values that are unusual for the other answer; they can only stand in its way
  kHint,        // the author's name, or values; they confirm a suggestion, or stand in the way of another answer
  kSuggestion,  // the graph fits this answer, and perhaps others
  kStructure,   // the graph shows it, as for the weight of a layer, unless names or values stand in the way
  kProof,       // the graph leaves no other answer, or the exporter always does this
  kRecord,      // the exporter wrote it down
  kAnswer,      // the user said so, now or in an earlier run
};

template <class T>
struct Fact {
  Strength strength;
  T value;
  std::string reason;
};

// The facts about one matter, such as whether a tensor trains.
template <class T>
class Evidence {
 public:
  void add(Strength strength, T value, std::string reason) {
    facts_.push_back({strength, std::move(value), std::move(reason)});
  }

  // The fact that settles the matter. None if the evidence is missing or conflicts. Of two proofs, records or answers,
  // the one that was added first holds.
  std::optional<Fact<T>> weigh() const {
    if (facts_.empty()) return std::nullopt;
    const Fact<T>& strongest = *std::ranges::max_element(facts_, {}, &Fact<T>::strength);
    if (strongest.strength >= Strength::kProof) return strongest;
    for (const Fact<T>& fact : facts_) {
      const bool is_confirmed = fact.strength == Strength::kSuggestion && has(Strength::kHint, fact.value);
      if ((fact.strength == Strength::kStructure || is_confirmed) && !is_opposed(fact.value)) return fact;
    }
    return std::nullopt;
  }

  // Why the matter is open.
  std::vector<std::string> reasons() const {
    std::vector<std::string> reasons;
    for (const Fact<T>& fact : facts_) {
      if (std::ranges::find(reasons, fact.reason) == reasons.end()) reasons.push_back(fact.reason);
    }
    return reasons;
  }

 private:
  bool has(Strength strength, const T& value) const {
    return std::ranges::any_of(facts_,
                               [&](const Fact<T>& fact) { return fact.strength == strength && fact.value == value; });
  }
  bool is_opposed(const T& value) const {
    return std::ranges::any_of(
        facts_, [&](const Fact<T>& fact) { return fact.strength != Strength::kSuggestion && fact.value != value; });
  }

  std::vector<Fact<T>> facts_;
};

}  // namespace gradloom::onnx
