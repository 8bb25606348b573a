#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace gradloom::text::tokenizer {

// A hash table whose keys are two numbers that are not negative. Most of encoding is looking things up in one, so it
// is flat, and a search seldom touches a second cache line.
template <class Value>
class PairMap {
 public:
  // Null if it is absent.
  const Value* find(std::int32_t first, std::int32_t second) const {
    const Slot& slot = slots_[place_of(key_of(first, second))];
    return slot.key == kFree ? nullptr : &slot.value;
  }

  Value& find_or_add(std::int32_t first, std::int32_t second) {
    if (2 * size_ >= slots_.size()) grow();
    const std::uint64_t key = key_of(first, second);
    Slot& slot = slots_[place_of(key)];
    if (std::exchange(slot.key, key) == kFree) ++size_;
    return slot.value;
  }

  size_t size() const { return size_; }

 private:
  static constexpr std::uint64_t kFree = -1;

  struct Slot {
    std::uint64_t key = kFree;
    Value value;
  };

  static std::uint64_t key_of(std::uint64_t first, std::uint64_t second) { return first << 32 | second; }

  size_t place_of(std::uint64_t key) const {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    size_t place = key * kGoldenRatio >> (64 - bits_);
    while (slots_[place].key != key && slots_[place].key != kFree) place = (place + 1) & (slots_.size() - 1);
    return place;
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(size_t{1} << ++bits_))) {
      if (slot.key != kFree) slots_[place_of(slot.key)] = slot;
    }
  }

  int bits_ = 8;
  std::vector<Slot> slots_ = std::vector<Slot>(size_t{1} << bits_);
  size_t size_ = 0;
};

}  // namespace gradloom::text::tokenizer
