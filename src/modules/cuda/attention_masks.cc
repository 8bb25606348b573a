#include "attention_masks.h"

#include "aligned_call.h"
#include "backends/cuda/codegen/prelude.h"

namespace gradloom::cuda {
namespace {

constexpr int kBlock = 256;
constexpr int kWarp = 32;

// A warp for each row. Beyond 256, the entries that have any weight differ from the largest by a number that 16 bits
// hold exactly. The floor has no weight either, and keeps cuDNN's products with log2(e) finite.
constexpr const char* kTame = R"(
extern "C" __global__ void run(void* p0, void* p1, void* p2) {
  const i64 row = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  const int lane = threadIdx.x % 32;
  if (row >= kBatch * kHeads * kQueries) return;
  const Half* mask = (const Half*)p0 + (kRows == 1 ? row / kQueries : row) * kKeys;
  Half* tamed = (Half*)p1 + row * kKeys;

  f32 top = -infinity();
  for (i64 key = lane; key < kKeys; key += 32) top = maximum(top, f32(mask[key]));
  for (int distance = 16; distance > 0; distance /= 2) {
    top = maximum(top, __uint_as_float(__shfl_xor_sync(0xffffffff, __float_as_uint(top), distance)));
  }
  const bool is_hidden = top == -infinity();
  const f32 shift = fabsf(top) < 256 ? 0 : top;
  for (i64 key = lane; key < kKeys; key += 32) tamed[key] = Half(is_hidden ? 0 : maximum(mask[key] - shift, -32768.0f));
  if (lane == 0) ((bool*)p2)[row] = is_hidden;
}
)";

// A thread for each 16 bytes.
constexpr const char* kClear = R"(
struct alignas(16) Piece { u64 low, high; };

extern "C" __global__ void run(void* p0, void* p1, void* p2) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= kCount) return;
  const i64 head = i / kPieces % kAllHeads;
  const i64 query = i / kPieces / kAllHeads % kQueries;
  const i64 sample = i / kPieces / kAllHeads / kQueries;
  if (((const bool*)p0)[(sample % kBatch * kHeads + head % kHeads) * kQueries + query]) {
    ((Piece*)p2)[i] = Piece{0, 0};
  } else if (p1 != p2) {
    ((Piece*)p2)[i] = ((const Piece*)p1)[i];
  }
}
)";

std::string heading(const Attention& a) {
  const Shape& mask = *a.mask;
  return strf("{}using Half = {};\nconstexpr i64 kBatch = {}, kHeads = {}, kRows = {}, kKeys = {}, kQueries = {};\n",
              prelude(), a.dtype, mask[0], mask[1], mask[2], mask[3], a.q[1]);
}

}  // namespace

Source tame_mask(const Attention& attention) {
  const int64_t rows = element_count(*attention.mask, 0, 2) * attention.q[1];
  return {heading(attention) + kTame, {ceil_div(rows * kWarp, kBlock), 1, 1}, kBlock};
}

Source clear_hidden_queries(const Attention& attention) {
  const int64_t pieces = attention.v[3] * size_of(attention.dtype) / kVectorBytes;
  const int64_t count = element_count(attention.q, 0, 3) * pieces;
  const std::string lengths =
      strf("constexpr i64 kAllHeads = {}, kPieces = {}, kCount = {};\n", attention.q[2], pieces, count);
  return {heading(attention) + lengths + kClear, {ceil_div(count, kBlock), 1, 1}, kBlock};
}

}  // namespace gradloom::cuda
