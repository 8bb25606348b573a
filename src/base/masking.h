// How an attention treats its mask, which shows only where something is not finite.
#pragma once

#include <cstdint>

namespace gradloom {

// A mask of this or less hides a key, whatever its score.
constexpr double kHidingScore = -1e30;

struct Masking {
  // The queries whose probabilities are zeros, where softmax would give NaN.
  enum class Guard : std::uint8_t {
    kBlind,  // those whose mask, or whose masked scores, are all -inf
    kNone,
    kAll,
  };

  // Whether -inf in the mask replaces a score, as a selection does. Otherwise it is added, and a NaN shows through.
  bool hides = false;
  Guard guard = Guard::kBlind;
};

}  // namespace gradloom
