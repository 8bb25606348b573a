#include <utility>

#include "attention_graphs.h"
#include "attention_masks.h"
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
  // A kernel may take a row's maximum before it scales the row, and reads a mask 16 bytes at a time.
  if (a.scale <= 0 || (a.mask && keys % 8 != 0)) return false;
  if (!a.is_gradient) return true;
  // Half a tile of keys gives NaN once the scores are very low, with a mask or without.
  if (keys % 128 == 64) return false;
  // After Hopper, its heuristics do not know the deterministic gradient.
  return architecture < 100;
}

struct Steps {
  Call tame, forward, clear, backward;
};

// The offset of each thing in the scratch.
struct Scratch {
  Scratch(const Attention& a, int64_t engine_bytes) {
    const int64_t queries = element_count(a.q, 0, 3);
    const int64_t result_bytes = queries * a.v[3] * size_of(a.dtype);
    const int64_t mask_rows = a.mask ? element_count(*a.mask, 0, 2) * a.q[1] : 0;
    statistics = take(queries * size_of(DType::kF32));
    tamed = take(mask_rows * a.k[1] * size_of(a.dtype));
    is_hidden = take(mask_rows);
    sums = take(a.is_gradient ? queries * size_of(DType::kF32) : 0);
    y = take(a.is_gradient ? result_bytes : 0);
    dy = take(a.is_gradient && a.mask ? result_bytes : 0);
    engine = take(engine_bytes);
  }
  int64_t take(int64_t more) { return std::exchange(bytes, round_up(bytes + more, kScratchAlignment)); }

  int64_t bytes = 0;
  int64_t statistics, tamed, is_hidden, sums, y, dy, engine;
};

void run_steps(const Attention& a, const Steps& steps, const Scratch& offsets, std::span<void* const> pointers) {
  const auto scratch = [&](int64_t offset) -> void* { return static_cast<std::byte*>(pointers.back()) + offset; };
  const auto run_engine = [&](const Call& engine, std::vector<void*> arguments) {
    if (a.mask) arguments.push_back(scratch(offsets.tamed));
    arguments.push_back(scratch(offsets.engine));
    engine(arguments);
  };
  const size_t mask_index = a.is_gradient ? 4 : 3;
  const std::span<void* const> results = pointers.subspan(mask_index + (a.mask ? 1 : 0));
  void* q = pointers[0];
  void* k = pointers[1];
  void* v = pointers[2];
  void* y = a.is_gradient ? scratch(offsets.y) : results[0];
  void* statistics = scratch(offsets.statistics);
  void* is_hidden = scratch(offsets.is_hidden);
  auto scale = static_cast<float>(a.scale);
  float one = 1;

  if (a.mask) steps.tame(std::array{pointers[mask_index], scratch(offsets.tamed), is_hidden});
  run_engine(steps.forward, {q, k, v, y, statistics, &scale});
  if (!a.is_gradient) {
    if (a.mask) steps.clear(std::array{is_hidden, y, y});
    return;
  }
  // A query whose dy is zero adds nothing to any gradient.
  void* dy = a.mask ? scratch(offsets.dy) : pointers[3];
  if (a.mask) steps.clear(std::array{is_hidden, pointers[3], dy});
  run_engine(steps.backward,
             {q, k, v, y, statistics, dy, results[0], results[1], results[2], scratch(offsets.sums), &one, &scale});
}

std::vector<AlignedCall::Array> arrays_of(const Attention& a) {
  const int64_t element = size_of(a.dtype);
  const int64_t result_bytes = element_count(a.q, 0, 3) * a.v[3] * element;
  std::vector<AlignedCall::Array> arrays;
  for (const Shape& shape : {a.q, a.k, a.v}) arrays.push_back({element_count(shape) * element});
  if (a.is_gradient) arrays.push_back({result_bytes});
  if (a.mask) arrays.push_back({.bytes = element_count(*a.mask) * element, .alignment = element});
  if (a.is_gradient) {
    for (size_t i = 0; i < 3; ++i) arrays.push_back({arrays[i].bytes, true});
  } else {
    arrays.push_back({result_bytes, true});
  }
  return arrays;
}

}  // namespace

std::optional<AlignedCall> prepare_attention(Engines& engines, Driver& driver, const Attention& attention) {
  if (!is_trusted(attention, engines.architecture())) return std::nullopt;
  const std::optional<LibraryCall> forward = engines.choose(attention_graph(attention), {});
  if (!forward) return std::nullopt;
  const std::optional<LibraryCall> backward =
      attention.is_gradient ? engines.choose(attention_gradient_graph(attention), {}) : LibraryCall();
  if (!backward) return std::nullopt;

  Steps steps = {.forward = forward->call, .backward = backward->call};
  if (attention.mask) {
    steps.tame = driver.compile(tame_mask(attention));
    steps.clear = driver.compile(clear_hidden_queries(attention));
  }
  const Scratch scratch(attention, std::max(forward->scratch_bytes, backward->scratch_bytes));
  return AlignedCall{[=](std::span<void* const> pointers) { run_steps(attention, steps, scratch, pointers); },
                     arrays_of(attention), scratch.bytes};
}

}  // namespace gradloom::cuda
