#pragma once

#include <bit>
#include <cstdint>

namespace gradloom {

// Marks a limit on the time or memory that a few bytes of a file can ask for. Reaching one takes seconds, which a
// fuzzer cannot tell from a hang. So its build has about the square root of each, and what is slow there lacks a limit.
constexpr std::int64_t affordable(std::int64_t limit) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return std::int64_t{1} << (std::bit_width(static_cast<std::uint64_t>(limit)) / 2);
#else
  return limit;
#endif
}

}  // namespace gradloom
