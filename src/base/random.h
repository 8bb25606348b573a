// Randomness as a pure function of a key and a counter: any draw can be made again, in any order, on any device.
#pragma once

#include <cstdint>

namespace gradloom {

// SplitMix64 (Steele, Lea and Flood, 2014), entered at position `counter` of the sequence that `key` seeds.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t z = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

// A multiple of 2^-24 in [0, 1).
constexpr float random_uniform(std::uint64_t key, std::uint64_t counter) {
  return static_cast<float>(random_bits(key, counter) >> 40) * 0x1p-24F;
}

}  // namespace gradloom
