// The kernels around the library's attention. attention.cc says what they are for, and gives them their sizes.
#pragma once

namespace gradloom::cuda {

// One query by the plain formula of ops/attention.cc. Queries are numbered as their statistics are.
constexpr const char* kPlainQuery = R"(
constexpr Index kGroup = kHeads / kKeyHeads;
constexpr f32 kScale = $scale, kHiding = $hiding;
enum { kGuardsBlind, kGuardsNone, kGuardsAll };

template <Index kLength, class A, class B> DEVICE f32 dot(const A* a, const B* b) {
  f32 sum = 0;
  for (Index d = 0; d < kLength; ++d) sum += f32(a[d]) * f32(b[d]);
  return sum;
}
template <Index kLength, class T> DEVICE void add_scaled(f32* sums, f32 factor, const T* terms) {
  for (Index d = 0; d < kLength; ++d) sums[d] += factor * f32(terms[d]);
}
template <Index kLength, class T> DEVICE void store_sums(T* to, const f32* sums) {
  for (Index d = 0; d < kLength; ++d) to[d] = T(sums[d]);
}
DEVICE bool is_finite(f32 x) { return fabsf(x) < infinity(); }

struct Query {
  Index sample, head, query;
  const q_t* q;
  const k_t* k;
  const mask_t* mask;
  f32 top = 0, total = 0;  // a total of 0 stands for probabilities that are guarded

  DEVICE Query(Index number, const q_t* all_q, const k_t* all_k, const mask_t* all_mask)
      : sample(number / kQueries / kHeads), head(number / kQueries % kHeads), query(number % kQueries), k(all_k) {
    q = all_q + own_row() * kDepth;
    mask = all_mask + (mask_matrix() * kMaskQueries + query % kMaskQueries) * (kHasMask ? kKeys : 0);
  }
  DEVICE Index own_row() const { return (sample * kQueries + query) * kHeads + head; }
  DEVICE Index key_row(Index key) const { return (sample * kKeys + key) * kKeyHeads + head / kGroup; }
  DEVICE Index mask_matrix() const { return sample % kMaskSamples * kMaskHeads + head % kMaskHeads; }
  DEVICE bool has_odd_mask(const void* is_odd) const {
    return kHasMask && ((const bool*)is_odd)[mask_matrix() * kQueries + query];
  }

  DEVICE f32 bias(Index key) const { return kHasMask ? f32(mask[key]) : kCausal && key > query ? -infinity() : 0; }
  DEVICE bool hides(Index key) const { return kHides && bias(key) == -infinity(); }
  DEVICE f32 score(Index key) const {
    return hides(key) ? -infinity() : dot<kDepth>(q, k + key_row(key) * kDepth) * kScale + bias(key);
  }
  DEVICE void find_total() {
    f32 top_bias = top = -infinity();
    for (Index key = 0; key < kKeys; ++key) top = maximum(top, score(key)), top_bias = maximum(top_bias, bias(key));
    const bool is_blind = (kHasMask || kCausal) && (top == -infinity() || top_bias == -infinity());
    if (kGuard == kGuardsAll ? !is_finite(top) : kGuard == kGuardsBlind && is_blind) return;
    for (Index key = 0; key < kKeys; ++key) total += expf(score(key) - top);
  }
  DEVICE f32 probability(Index key) const { return total == 0 ? 0 : expf(score(key) - top) / total; }
  // `mean` is that of the probabilities' gradients.
  DEVICE f32 score_gradient(Index key, f32 probability_gradient, f32 mean) const {
    return hides(key) ? 0 : probability(key) * (probability_gradient - mean) * kScale;
  }
};
)";

// A warp for each row of the bias. A row is moved so that its greatest is 0, which softmax does not see, and what hides
// a key becomes -inf. An odd row becomes zeros. Far from zero, f32 would lose a part of each score in the sum.
constexpr const char* kTameMask = R"(
  constexpr Index kRows = kMaskSamples * kMaskHeads * kQueries;
  constexpr f32 kFar = 32768;
  const Index warp = Index(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32, row = minimum(warp, kRows - 1);
  const mask_t* from = mask + (kMaskQueries == 1 ? row / kQueries : row) * kKeys;
  f32 top = -infinity();
  for (Index key = threadIdx.x % 32; key < kKeys; key += 32) {
    const bool shows_future = kCausal && key > row % kQueries && !(f32(from[key]) <= kHiding);
    top = maximum(top, shows_future ? infinity() : f32(from[key]));
  }
  top = team_reduce<32, 1>(top, [](f32 a, f32 b) { return maximum(a, b); });
  const bool is_tame = fabsf(top) < kFar;
  i32 end = 0;
  for (Index key = threadIdx.x % 32; key < kStride; key += 32) {
    const f32 moved = key >= kKeys ? kHiding : is_tame ? f32(from[key]) - top : 0;
    const bias_t rounded(moved <= kHiding ? -infinity() : moved);
    if (is_tame && f32(rounded) > -infinity()) end = key + 1;
    if (warp < kRows) bias[row * kStride + key] = rounded;
  }
  end = team_reduce<32, 1>(end, [](i32 a, i32 b) { return maximum(a, b); });
  if (warp < kRows && threadIdx.x % 32 == 0) is_odd[row] = !is_tame, ends[row] = end;
)";

// A reduction of [samples, rows of the bias, 1]. The library needs two keys at least.
constexpr const char* kLastKey = R"(
      add0(0, ends[outer % kMaskSamples * kLength + along]);)";
constexpr const char* kStoreLengths = "queries[at] = kQueries, keys[at] = minimum<i32>(maximum(total, 2), kKeys);";

constexpr const char* kRepairResult = R"(
  Query query(i, q, k, mask);
  if (is_finite(statistics[i]) && !query.has_odd_mask(is_odd)) return;
  query.find_total();
  f32 sums[kValueDepth] = {};
  for (Index key = 0; key < kKeys; ++key) {
    add_scaled<kValueDepth>(sums, query.probability(key), v + query.key_row(key) * kValueDepth);
  }
  store_sums<kValueDepth>(y + query.own_row() * kValueDepth, sums);
)";

constexpr const char* kClearPadding = R"(
  if (i / kRow % kKeys >= keys[i / kRow / kKeys]) store(aligned, gradient + i, Pack<gradient_t, kWidth>{});
)";

// A reduction of [heads of the keys, their queries, 1]. An odd mask does no harm where dy is zero, as it is in padding.
constexpr const char* kFindSpoilt = R"(
      const Query query(i, q, k, mask);
      bool spoils = !is_finite(statistics[i]);
      for (Index d = 0; query.has_odd_mask(is_odd) && d < kValueDepth; ++d) {
        spoils = spoils || f32(dy[query.own_row() * kValueDepth + d]) != 0;
      }
      add0(0, spoils);)";

constexpr const char* kRepairQueryGradient = R"(
  if (!is_spoilt[i / kQueries / kGroup]) return;
  Query query(i, q, k, mask);
  query.find_total();
  const auto gradient_at = [&](Index key) {
    return dot<kValueDepth>(dy + query.own_row() * kValueDepth, v + query.key_row(key) * kValueDepth);
  };
  f32 mean = 0, terms[kDepth] = {};
  for (Index key = 0; key < kKeys; ++key) mean += query.probability(key) * gradient_at(key);
  for (Index key = 0; key < kKeys; ++key) {
    add_scaled<kDepth>(terms, query.score_gradient(key, gradient_at(key), mean), k + query.key_row(key) * kDepth);
  }
  store_sums<kDepth>(dq + query.own_row() * kDepth, terms);
  sums[3 * i] = query.top, sums[3 * i + 1] = query.total, sums[3 * i + 2] = mean;
)";

constexpr const char* kRepairKeyGradients = R"(
  if (!is_spoilt[i / kKeys]) return;
  const Index key = i % kKeys, first = i / kKeys * kGroup * kQueries, row = Query(first, q, k, mask).key_row(key);
  f32 key_terms[kDepth] = {}, value_terms[kValueDepth] = {};
  for (Index number = first; number < first + kGroup * kQueries; ++number) {
    Query query(number, q, k, mask);
    query.top = sums[3 * number], query.total = sums[3 * number + 1];
    const dy_t* own_dy = dy + query.own_row() * kValueDepth;
    const f32 gradient = dot<kValueDepth>(own_dy, v + row * kValueDepth);
    add_scaled<kDepth>(key_terms, query.score_gradient(key, gradient, sums[3 * number + 2]), query.q);
    add_scaled<kValueDepth>(value_terms, query.probability(key), own_dy);
  }
  store_sums<kDepth>(dk + row * kDepth, key_terms);
  store_sums<kValueDepth>(dv + row * kValueDepth, value_terms);
)";

}  // namespace gradloom::cuda
