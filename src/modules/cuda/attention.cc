#include "attention_graphs.h"
#include "base/lists.h"
#include "engines.h"

namespace gradloom::cuda {
namespace {

// Earlier ones mishandle keys that do not fill their last tile.
constexpr size_t kOldestCudnn = 91600;

// cuDNN accepts some cases that it gets wrong, so its own answer is not enough.
bool is_trusted(const Attention& a, int architecture) {
  const int64_t queries = a.q[1];
  const int64_t keys = a.k[1];
  const auto is_fit_depth = [](int64_t depth) { return depth > 0 && depth <= 128 && depth % 8 == 0; };
  if (cudnnGetVersion() < kOldestCudnn || !is_half(a.dtype) || !is_fit_depth(a.q[3]) || !is_fit_depth(a.v[3])) {
    return false;
  }
  const int64_t heads = a.q[0] * a.q[2];
  // One query can give NaN, and a kernel may index with 32 bits.
  if (heads == 0 || queries < 2 || keys < 2 || heads * std::max(queries, keys) * 128 > INT32_MAX) return false;
  // The batch and the heads are the later axes of a grid.
  if (std::max(a.q[0], a.q[2]) > UINT16_MAX) return false;
  // A kernel may take a row's maximum before it scales the row.
  if (a.scale <= 0) return false;
  if (!a.is_gradient) return true;
  // Half a tile of keys gives NaN once the scores are very low, with a mask or without.
  if (keys % 128 == 64) return false;
  // After Hopper, its heuristics do not know the deterministic gradient.
  return architecture < 100;
}

std::vector<AlignedCall::Array> arrays_of(const Attention& a) {
  const int64_t element = size_of(a.dtype), queries = element_count(a.q, 0, 3);
  const AlignedCall::Array y = {queries * a.v[3] * element, !a.is_gradient};
  const AlignedCall::Array statistics = {queries * size_of(DType::kF32), !a.is_gradient};
  std::vector<AlignedCall::Array> heads, mask;
  for (const Shape& shape : {a.q, a.k, a.v}) heads.push_back({element_count(shape) * element});
  if (a.bias) {
    mask.push_back({element_count(*a.bias, 0, 3) * round_up(a.k[1], Attention::kRowGrain) * element});
    mask.resize(3, {a.q[0] * size_of(DType::kI32)});
  }
  if (!a.is_gradient) return chain(heads, mask, std::array{y, statistics});
  std::vector<AlignedCall::Array> gradients = heads;
  for (AlignedCall::Array& gradient : gradients) gradient.is_result = true;
  return chain(heads, std::array{y, y, statistics}, mask, gradients);
}

}  // namespace

std::optional<AlignedCall> prepare_attention(Engines& engines, const Attention& attention) {
  if (!is_trusted(attention, engines.architecture())) return std::nullopt;
  const std::optional<LibraryCall> engine = engines.choose(attention_graph(attention), {});
  if (!engine) return std::nullopt;
  const int64_t sums_bytes =
      attention.is_gradient ? round_up(element_count(attention.q, 0, 3) * size_of(DType::kF32), kScratchAlignment) : 0;
  const auto call = [attention, sums_bytes, run = engine->call](std::span<void* const> pointers) {
    std::array<float, 3> numbers = {static_cast<float>(attention.scale), std::numeric_limits<float>::lowest(), 1};
    std::vector<void*> arguments(pointers.begin(), pointers.end() - 1);
    arguments.push_back(numbers.data());
    if (attention.bias || attention.is_causal) arguments.push_back(&numbers[1]);
    if (attention.is_gradient) arguments.insert(arguments.end(), {&numbers[2], pointers.back()});
    arguments.push_back(static_cast<std::byte*>(pointers.back()) + sums_bytes);
    run(arguments);
  };
  return AlignedCall{call, arrays_of(attention), sums_bytes + engine->scratch_bytes};
}

}  // namespace gradloom::cuda
