#include "backends/cuda/codegen/rows.h"

#include <bit>

namespace gradloom::cuda {
namespace {

// A thread keeps up to this many elements of a row in registers. A longer row is read again, from the cache.
constexpr int64_t kHeldElements = 32;
constexpr int64_t kMaxTeam = 512;

constexpr const char* kDefinitions = R"(
DEVICE Index column_at(Index step) { return (step * kTeam + Index(threadIdx.x % kTeam)) * kWidth; }

// Visits this thread's packs of a row.
template <Index kFirst = 0, class Visit> DEVICE void for_steps(Visit visit) {
#pragma unroll kUnroll
  for (Index step = kFirst; step < kSteps; ++step) {
    if (column_at(step) < kColumns) visit(step, column_at(step));
  }
}

template <class T, bool kIsHeld> struct Source {
  bool aligned;
  const T* row;
  Pack<T, kWidth> held[kIsHeld ? kSteps : 1];

  DEVICE Source(bool is_aligned, const T* first) : aligned(is_aligned), row(first) {
    if constexpr (kIsHeld) {
      for_steps([&](Index step, Index column) { held[step] = load<kWidth>(aligned, row + column); });
    }
  }
  DEVICE Pack<f32, kWidth> at(Index step, Index column) const {
    if constexpr (kIsHeld) return convert<f32>(held[step]);
    else return convert<f32>(load<kWidth>(aligned, row + column));
  }
};

struct Columns {
  DEVICE Pack<Index, kWidth> at(Index, Index column) const {
    Pack<Index, kWidth> columns;
    FOR_LANES columns.lanes[lane] = column + lane;
    return columns;
  }
};

template <class F, class... Packs> DEVICE Pack<f32, kWidth> map_lanes(F f, const Packs&... packs) {
  Pack<f32, kWidth> values;
  FOR_LANES values.lanes[lane] = f(packs.lanes[lane]...);
  return values;
}

template <class Combine, class F, class... Sources>
DEVICE f32 fold_row(f32 total, Combine combine, F f, const Sources&... sources) {
  for_steps([&](Index step, Index column) {
    const auto terms = map_lanes(f, sources.at(step, column)...);
    FOR_LANES total = combine(total, terms.lanes[lane]);
  });
  return team_reduce<kTeam, 1>(total, combine);
}
template <class F, class... Sources> DEVICE f32 sum(F f, const Sources&... sources) {
  return fold_row(0, [](f32 a, f32 b) { return a + b; }, f, sources...);
}
// It passes over a NaN.
template <class S> DEVICE f32 largest(const S& source) {
  return fold_row(-infinity(), [](f32 a, f32 b) { return fmaxf(a, b); }, [](f32 x) { return x; }, source);
}

// A team past the end must still meet the others at barriers, so it reads the last row and writes nothing.
struct Row {
  bool aligned, is_real, is_leader;
  Index index;

  DEVICE explicit Row(bool is_aligned) : aligned(is_aligned) {
    const Index team = Index(blockIdx.x) * kTeams + Index(threadIdx.x / kTeam);
    is_real = team < kRows;
    is_leader = is_real && threadIdx.x % kTeam == 0;
    index = is_real ? team : kRows - 1;
  }
  template <class T> DEVICE Source<T, kHolds != 0> of(const T* matrix) const {
    return {aligned, matrix + index * kColumns};
  }
  template <class T> DEVICE Source<T, false> of_vector(const T* vector) const { return {aligned, vector}; }
  template <class T, class F, class... Sources> DEVICE void write(T* matrix, F f, const Sources&... sources) const {
    if (!is_real) return;
    T* const row = matrix + index * kColumns;
    const auto pack_at = [&](Index step) { return convert<T>(map_lanes(f, sources.at(step, column_at(step))...)); };
    // No load can start before a store that may alias it, so a long row's loads are taken in runs.
    constexpr Index kInRuns = kHolds ? 0 : kColumns / (kTeam * kWidth * kUnroll) * kUnroll;
    for (Index first = 0; first != kInRuns; first += kUnroll) {
      Pack<T, kWidth> packs[kUnroll];
#pragma unroll
      for (Index i = 0; i < kUnroll; ++i) packs[i] = pack_at(first + i);
#pragma unroll
      for (Index i = 0; i < kUnroll; ++i) store(aligned, row + column_at(first + i), packs[i]);
    }
    for_steps<kInRuns>([&](Index step, Index column) { store(aligned, row + column, pack_at(step)); });
  }
};
)";

int64_t power_of_two_from(int64_t least) { return std::bit_ceil<uint64_t>(least); }

}  // namespace

void launch_rows(Sequence& sequence, Code code, const Type& like) {
  const int64_t columns = like.shape.back();
  const int64_t rows = like.size() / columns;
  ArrayList packed;
  for (const Parameter& parameter : code.parameters) {
    if (parameter.access == Parameter::kInPacks) packed.push_back(parameter.array);
  }
  code.width = pack_width(columns, packed);
  const int64_t packs = columns / code.width;
  const int64_t team = std::clamp(power_of_two_from(ceil_div(columns, kHeldElements)),
                                  std::min<int64_t>(kWarp, power_of_two_from(packs)), kMaxTeam);
  const int64_t block = std::max(team, std::min<int64_t>(kBlock, round_up(rows * team, kWarp)));
  const int64_t steps = ceil_div(packs, team);
  const bool holds = steps * code.width <= kHeldElements;
  code.sizes.insert(code.sizes.end(), {{"kRows", rows},
                                       {"kColumns", columns},
                                       {"kTeam", team},
                                       {"kTeams", block / team},
                                       {"kSteps", steps},
                                       {"kHolds", holds ? 1 : 0},
                                       {"kUnroll", holds ? steps : kHeldElements / 2 / code.width}});
  code.definitions = kDefinitions + code.definitions;
  code.body = "\n  const Row row(aligned);" + code.body;
  launch(sequence, code, {ceil_div(rows, block / team), 1, 1}, static_cast<int>(block));
}

}  // namespace gradloom::cuda
