#include "attention_masks.h"

#include "aligned_call.h"

namespace gradloom::cuda {
namespace {

constexpr int kBlock = 256;
constexpr int kWarp = 32;

constexpr const char* kF16 = R"(
__device__ float widen(unsigned short x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
__device__ unsigned short narrow(float x) { unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
)";

// It drops bits instead of rounding, which is exact for every entry that has any weight.
constexpr const char* kBF16 = R"(
__device__ float widen(unsigned short x) { return __uint_as_float((unsigned)x << 16); }
__device__ unsigned short narrow(float x) { return __float_as_uint(x) >> 16; }
)";

// A warp for each row. Beyond 256, the entries within 128 of the largest differ from it by an exact 16-bit number, and
// the rest have no weight. Nor has the floor, which keeps cuDNN's products with log2(e) finite.
constexpr const char* kTame = R"(
__device__ float larger(float a, float b) { return b > a || b != b ? b : a; }

extern "C" __global__ void run(void* p0, void* p1, void* p2) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const int lane = threadIdx.x % 32;
  if (row >= kBatch * kHeads * kQueries) return;
  const unsigned short* mask = (const unsigned short*)p0 + (kRows == 1 ? row / kQueries : row) * kKeys;
  unsigned short* tamed = (unsigned short*)p1 + row * kKeys;
  const float lowest = __uint_as_float(0xff800000U);

  float top = lowest;
  for (long long key = lane; key < kKeys; key += 32) top = larger(top, widen(mask[key]));
  for (int step = 16; step > 0; step /= 2) top = larger(top, __shfl_xor_sync(0xffffffffU, top, step));
  const float shift = top > -256.0f && top < 256.0f ? 0.0f : top;
  for (long long key = lane; key < kKeys; key += 32) {
    tamed[key] = narrow(top == lowest ? 0.0f : larger(-32768.0f, widen(mask[key]) - shift));
  }
  if (lane == 0) ((unsigned char*)p2)[row] = top == lowest;
}
)";

// A thread for each 16 bytes.
constexpr const char* kClear = R"(
struct alignas(16) Vector { unsigned long long low, high; };

extern "C" __global__ void run(void* p0, void* p1, void* p2) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= kCount) return;
  const long long head = i / kVectors % kAllHeads;
  const long long query = i / kVectors / kAllHeads % kQueries;
  const long long sample = i / kVectors / kAllHeads / kQueries;
  if (((const unsigned char*)p0)[(sample % kBatch * kHeads + head % kHeads) * kQueries + query]) {
    ((Vector*)p2)[i] = Vector{0, 0};
  } else if (p1 != p2) {
    ((Vector*)p2)[i] = ((const Vector*)p1)[i];
  }
}
)";

std::string mask_lengths(const Attention& a) {
  const Shape& mask = *a.mask;
  return strf("constexpr long long kBatch = {}, kHeads = {}, kRows = {}, kKeys = {}, kQueries = {};\n", mask[0],
              mask[1], mask[2], mask[3], a.q[1]);
}

}  // namespace

Source tame_mask(const Attention& attention) {
  const int64_t rows = element_count(*attention.mask, 0, 2) * attention.q[1];
  return {mask_lengths(attention) + (attention.dtype == DType::kF16 ? kF16 : kBF16) + kTame,
          {ceil_div(rows * kWarp, kBlock), 1, 1},
          kBlock};
}

Source clear_hidden_queries(const Attention& attention) {
  const int64_t vectors = attention.v[3] * size_of(attention.dtype) / kVectorBytes;
  const int64_t count = element_count(attention.q, 0, 3) * vectors;
  const std::string lengths =
      strf("constexpr long long kAllHeads = {}, kVectors = {}, kCount = {};\n", attention.q[2], vectors, count);
  return {mask_lengths(attention) + lengths + kClear, {ceil_div(count, kBlock), 1, 1}, kBlock};
}

}  // namespace gradloom::cuda
