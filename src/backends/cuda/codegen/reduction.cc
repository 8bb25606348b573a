#include "backends/cuda/codegen/reduction.h"

#include <bit>

#include "backends/cuda/codegen/scalar.h"

namespace gradloom::cuda {
namespace {

// About what the largest GPUs hold at once. It is fixed, so that the sums are the same on every GPU.
constexpr int64_t kEnoughBlocks = 1024;
// A thread's least share of the length, before more threads or more blocks are put on it.
constexpr int64_t kTermsPerThread = 4;
constexpr int64_t kTermsPerSplit = 8;
// The second stage has few columns and is not split, so its teams are narrow and long.
constexpr int64_t kSecondStageAcross = 8;

// A column is a pack of the results. Adjacent threads take adjacent columns, or if `inner` is 1, adjacent packs of the
// length. The grid's second axis splits the length further.
constexpr const char* kWalk = R"(
  constexpr int kTeam = kAlong * kAcross;
  const int thread = threadIdx.x, member = thread % kTeam / kAcross, split = blockIdx.y;
  const Index column = (Index(blockIdx.x) * kTeams + thread / kTeam) * kAcross + thread % kAcross;
  const Index outer = column * kKept / kInner, inner = column * kKept % kInner;
$start
  if (outer < kOuter) {
    constexpr Index kStep = kWidth / kKept;
#pragma unroll (kWidth > 2 ? 2 : 8 / kWidth)
    for (Index along = (split * kAlong + member) * kStep; along < kLength; along += kSplits * kAlong * kStep) {
      i = (outer * kLength + along) * kInner + inner;
$body
    }
  }
$end)";

constexpr const char* kStart = R"(
  const auto combine$n = []($type a, $type b) { return $combine; };
  $type totals$n[kKept];
  for ($type& total : totals$n) total = $identity;
  const auto add$n = [&](int lane, $type term) { totals$n[lane % kKept] = combine$n(totals$n[lane % kKept], term); };)";

constexpr const char* kEnd = R"(
#pragma unroll
  for (int lane = 0; lane < kKept; ++lane) {
    const $type total = team_reduce<kAlong, kAcross>(totals$n[lane], combine$n);
    const Index at = column * kKept + lane;
    if (member == 0 && outer < kOuter) { $finish }
  }
)";

struct Walk {
  int64_t kept;  // totals for each thread
  int64_t across, along, teams;
  int64_t blocks, splits = 1;

  Walk(const Fold& fold, int width, int64_t most_across) : kept(fold.inner > 1 ? width : 1) {
    across = std::min<int64_t>(most_across, std::bit_ceil<uint64_t>(fold.inner / kept));
    const int64_t steps = fold.length / (width / kept);
    along = std::clamp<int64_t>(std::bit_floor<uint64_t>(steps / kTermsPerThread), 1, kBlock / across);
    const int64_t needed_teams = ceil_div(fold.outer * fold.inner / kept, across);
    teams = std::min<int64_t>(kBlock, round_up(needed_teams * along * across, kWarp)) / (along * across);
    blocks = ceil_div(needed_teams, teams);
    splits = std::max<int64_t>(1, std::min(kEnoughBlocks / blocks, steps / (along * kTermsPerSplit)));
  }
};

void launch_walk(Sequence& sequence, Code code, const Fold& fold, const Walk& walk, const std::vector<Total>& totals) {
  std::string start, end;
  for (size_t n = 0; n < totals.size(); ++n) {
    const auto fill = [&](const char* text) {
      return substitute(text, {{"$n", std::to_string(n)},
                               {"$type", totals[n].type},
                               {"$combine", totals[n].combine},
                               {"$identity", totals[n].identity},
                               {"$finish", totals[n].finish}});
    };
    start += fill(kStart);
    end += fill(kEnd);
  }
  code.body = substitute(kWalk, {{"$start", start}, {"$end", end}, {"$body", code.body}});
  code.reach = std::max(code.reach, fold.outer * fold.length * fold.inner);
  code.sizes.insert(code.sizes.end(), {{"kOuter", fold.outer},
                                       {"kLength", fold.length},
                                       {"kInner", fold.inner},
                                       {"kKept", walk.kept},
                                       {"kAcross", walk.across},
                                       {"kAlong", walk.along},
                                       {"kTeams", walk.teams},
                                       {"kSplits", walk.splits}});
  launch(sequence, code, {walk.blocks, walk.splits, 1}, static_cast<int>(walk.teams * walk.along * walk.across));
}

}  // namespace

Total Total::of(ScalarOp op, DType dtype, std::string finish) {
  return {strf("{}", dtype), size_of(dtype), literal(reduction_identity(op, dtype)),
          expression(op, dtype, dtype, {"a", "b"}), std::move(finish)};
}

void launch_reduction(Sequence& sequence, Code code, const Fold& fold, const std::vector<Total>& totals) {
  const Walk walk(fold, code.width, kWarp);
  if (walk.splits == 1) return launch_walk(sequence, std::move(code), fold, walk, totals);

  const Fold partial_fold = {1, walk.splits, fold.outer * fold.inner};
  std::vector<Total> partial_totals = totals;
  std::string add_partials;
  for (size_t n = 0; n < totals.size(); ++n) {
    const Array partials = sequence.scratch({DType::kU8, {partial_fold.length, partial_fold.inner, totals[n].bytes}});
    code.parameters.push_back({strf("partials{}", n), partials});
    partial_totals[n].finish = strf("(({}*)partials{})[split * kOuter * kInner + at] = total;", totals[n].type, n);
    add_partials += strf("      add{0}(0, (({1}*)partials{0})[i]);\n", n, totals[n].type);
  }
  launch_walk(sequence, code, fold, walk, partial_totals);

  Walk second(partial_fold, 1, kSecondStageAcross);
  second.splits = 1;
  code.width = 1;
  code.body = add_partials;
  launch_walk(sequence, std::move(code), partial_fold, second, totals);
}

}  // namespace gradloom::cuda
