#include "network/bins.h"

#include <algorithm>
#include <cmath>

namespace gradloom {
namespace {

constexpr int64_t kGrain = 16;
// Sixteenths of the capacity. Each size is compiled, so there are few, and their sums leave only small gaps.
constexpr std::array<int64_t, 5> kUsualSizes = {3, 6, 10, 13, 16};
// Rows differ in how much of them counts.
constexpr double kRoomForCounted = 1.2;
// A bin reads all the weights once more, which takes about as long as this many tokens.
constexpr int64_t kCostOfBin = 32;
// The last this many full bins' worth are packed by search, and those before by first fit.
constexpr int64_t kSearchedBins = 3;

}  // namespace

class BinPacker::Search {
 public:
  Search(const BinPacker& packer, const std::vector<Load>& sequences, int64_t rows)
      : sizes_(packer.sizes_), usual_(packer.usual_), sequences_(sequences), rows_(rows) {}

  std::vector<Bin> run() {
    Ints left = iota(0, std::ssize(sequences_));
    const auto is_large = [&](int64_t i) { return !sizes_[usual_].holds(sequences_[i]); };
    std::ranges::stable_partition(left, is_large);
    while (!left.empty() && (is_large(left[0]) || tokens_of(left) > kSearchedBins * sizes_[usual_].tokens * rows_)) {
      size_t size = usual_;
      while (!sizes_[size].holds(sequences_[left[0]])) ++size;
      bins_.push_back(fill(sizes_[size], left));
    }
    try_sizes(left, usual_, 0);
    return best_;
  }

 private:
  int64_t tokens_of(const Ints& left) const {
    int64_t tokens = 0;
    for (const int64_t i : left) tokens += sequences_[i].tokens;
    return tokens;
  }

  // Takes out of `left` all that still fit.
  Bin fill(const Load& size, Ints& left) const {
    Bin bin = {size, std::vector<Ints>(rows_)};
    std::vector<Load> rooms(rows_, size);
    Ints rest;
    for (const int64_t i : left) {
      const auto room = std::ranges::find_if(rooms, [&](const Load& one) { return one.holds(sequences_[i]); });
      (room == rooms.end() ? rest : bin.rows[room - rooms.begin()]).push_back(i);
      if (room != rooms.end()) *room = {room->tokens - sequences_[i].tokens, room->counted - sequences_[i].counted};
    }
    left = std::move(rest);
    return bin;
  }

  // The sizes never grow, so each choice of them is tried once.
  void try_sizes(const Ints& left, size_t largest, int64_t cost) {
    if (cost + tokens_of(left) / rows_ + (left.empty() ? 0 : kCostOfBin) >= least_cost_) return;
    if (left.empty()) {
      least_cost_ = cost;
      best_ = bins_;
      return;
    }
    const auto holds_all = [&](const Load& size) {
      return std::ranges::all_of(left, [&](int64_t i) { return size.holds(sequences_[i]); });
    };
    for (size_t size = largest + 1; size-- > 0;) {
      if (!holds_all(sizes_[size])) return;
      Ints rest = left;
      bins_.push_back(fill(sizes_[size], rest));
      try_sizes(rest, size, cost + sizes_[size].tokens + kCostOfBin);
      bins_.pop_back();
    }
  }

  const std::vector<Load>& sizes_;
  size_t usual_;
  const std::vector<Load>& sequences_;
  int64_t rows_;
  std::vector<Bin> bins_;
  std::vector<Bin> best_;
  int64_t least_cost_ = INT64_MAX;
};

BinPacker::BinPacker(int64_t capacity, double counted_share, Load most) {
  const auto add = [&](int64_t tokens, int64_t counted) {
    tokens = round_up(std::max<int64_t>(tokens, 1), kGrain);
    const Load size = {tokens, std::min(tokens, round_up(std::max<int64_t>(counted, 1), kGrain))};
    if (sizes_.empty() || !sizes_.back().holds(size)) sizes_.push_back(size);
  };
  const auto usually_counted = [&](int64_t tokens) {
    return std::llround(static_cast<double>(round_up(tokens, kGrain)) * counted_share * kRoomForCounted);
  };
  for (const int64_t sixteenths : kUsualSizes)
    add(capacity * sixteenths / 16, usually_counted(capacity * sixteenths / 16));
  usual_ = sizes_.size() - 1;
  for (int64_t tokens = largest().tokens; !largest().holds(most); tokens = std::min(tokens + tokens / 3, most.tokens)) {
    add(tokens, std::max<int64_t>(most.counted, usually_counted(tokens)));
  }
}

std::vector<Bin> BinPacker::pack(const std::vector<Load>& sequences, int64_t rows) const {
  return Search(*this, sequences, rows).run();
}

}  // namespace gradloom
