#include "backends/cuda/codegen/prelude.h"

namespace gradloom::cuda {
namespace {

constexpr std::string_view kPrelude = R"cuda(
#define DEVICE __device__ __forceinline__
#pragma nv_diag_suppress declared_but_not_referenced
#define FOR_LANES _Pragma("unroll") for (int lane = 0; lane < kWidth; ++lane)

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

#ifdef __CUDA_ARCH__
DEVICE u16 f16_bits(f32 x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
DEVICE f32 f16_value(u16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
#endif
#if __CUDA_ARCH__ >= 800
DEVICE u16 bf16_bits(f32 x) { u16 bits; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#else
DEVICE u16 bf16_bits(f32 x) {
  const u32 wide = __float_as_uint(x);
  return x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
}
#endif

struct f16 {
  u16 bits;
  f16() = default;
  DEVICE explicit f16(f32 x) : bits(f16_bits(x)) {}
  DEVICE operator f32() const { return f16_value(bits); }
};
struct bf16 {
  u16 bits;
  bf16() = default;
  DEVICE explicit bf16(f32 x) : bits(bf16_bits(x)) {}
  DEVICE operator f32() const { return __uint_as_float(u32(bits) << 16); }
};

DEVICE f32 infinity() { return __uint_as_float(0x7f800000); }
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class To, class From> DEVICE To saturate(From x, To low, To high) {
  return x >= From(high) ? high : x > From(low) ? To(x) : x < 0 ? low : To(0);
}

DEVICE f32 sigmoid(f32 x) { return 1 / (1 + expf(-x)); }
DEVICE f64 sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
DEVICE f32 normal_cdf(f32 x) { return 0.5f + 0.5f * erff(x * 0.70710678f); }
DEVICE f64 normal_cdf(f64 x) { return 0.5 * erfc(x * -0.7071067811865476); }
DEVICE f32 normal_pdf(f32 x) { return 0.39894228f * expf(-0.5f * x * x); }
DEVICE f64 normal_pdf(f64 x) { return 0.3989422804014327 * exp(-0.5 * x * x); }
constexpr f64 kGeluScale = 1.5957691216057308, kGeluCubic = 0.044715;  // the first is 2 sqrt(2 / pi)
template <class T> DEVICE T gelu_tanh_gate(T x) { return sigmoid(T(kGeluScale) * (x + T(kGeluCubic) * x * x * x)); }
// In this order, a shut gate's zero meets x before a power of x can overflow.
template <class T> DEVICE T gelu_tanh_slope(T x) {
  const T gate = gelu_tanh_gate(x);
  const T swing = gate * (1 - gate) * T(kGeluScale) * x;
  return gate + swing + swing * T(3 * kGeluCubic) * x * x;
}

// CUDA's pow can miss a whole power by a little, which a conversion to an integer would make a whole unit.
DEVICE f32 float_power(f32 x, f32 y) { return x == rintf(x) && y == fabsf(rintf(y)) ? rintf(powf(x, y)) : powf(x, y); }
DEVICE f64 float_power(f64 x, f64 y) { return x == rint(x) && y == fabs(rint(y)) ? rint(pow(x, y)) : pow(x, y); }

template <class T> DEVICE bool is_minus_one(T x) { return T(-1) < T(1) && x == T(-1); }
template <class T> DEVICE u64 integer_power(T base, T exponent) {
  if (exponent < T(1) && exponent != 0 && base != 1 && !is_minus_one(base)) return 0;
  u64 power = 1;
  for (u64 square = base, rest = exponent; rest != 0; square *= square, rest >>= 1) power *= rest & 1 ? square : 1;
  return power;
}
DEVICE u64 random_bits(u64 key, u64 counter) {
  u64 z = key + (counter + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

// Threads may race here, but each of their values is a true culprit.
DEVICE void note_fault(i64* fault, i32* failed, i64 value) { fault[0] = *failed = 1; fault[1] = value; }
// The position that an index means, or -1 after noting a fault.
DEVICE i64 wrap_index(i64 index, i64 length, i64* fault, i32* failed) {
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  note_fault(fault, failed, index);
  return -1;
}

// Adjacent elements, which move in one instruction if their array is aligned.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack { T lanes[N]; };
template <int N, class T> DEVICE Pack<T, N> load(bool aligned, const T* from) {
  if (aligned) return *(const Pack<T, N>*)from;
  Pack<T, N> pack;
  for (int lane = 0; lane < N; ++lane) pack.lanes[lane] = from[lane];
  return pack;
}
template <class T, int N> DEVICE void store(bool aligned, T* to, const Pack<T, N>& pack) {
  if (aligned) *(Pack<T, N>*)to = pack;
  else for (int lane = 0; lane < N; ++lane) to[lane] = pack.lanes[lane];
}
template <class To, class From, int N> DEVICE Pack<To, N> convert(const Pack<From, N>& from) {
  Pack<To, N> to;
  for (int lane = 0; lane < N; ++lane) to.lanes[lane] = To(from.lanes[lane]);
  return to;
}

template <class T> DEVICE T shuffle_xor(T value, int distance) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  for (u32& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Where warps meet: 16 bytes for each of 256 threads. Every reduction of a kernel uses the same memory, so that no
// number of them can exhaust it.
DEVICE void* exchange() {
  __shared__ u64 words[512];
  return words;
}

// A block is divided into teams of [kAlong, kAcross] threads: powers of two, with kAcross at most a warp. Each thread
// gets the combination of its column's values, in a fixed order. The whole block must call this together.
template <int kAlong, int kAcross, class T, class Combine> DEVICE T team_reduce(T value, Combine combine) {
  constexpr int kTeam = kAlong * kAcross, kWarps = kTeam / 32;
  for (int distance = kAcross; distance < kTeam && distance < 32; distance *= 2) {
    value = combine(value, shuffle_xor(value, distance));
  }
  if constexpr (kWarps > 1) {
    static_assert(sizeof(T) <= 16);
    T (*parts)[kAcross] = (T (*)[kAcross])exchange();
    const int warp = threadIdx.x / 32, first = warp / kWarps * kWarps, column = threadIdx.x % kAcross;
    __syncthreads();  // the call before may still be reading
    if (threadIdx.x % 32 < kAcross) parts[warp][column] = value;
    __syncthreads();
    value = parts[first][column];
    for (int other = 1; other < kWarps; ++other) value = combine(value, parts[first + other][column]);
  }
  return value;
}
)cuda";

}  // namespace

std::string_view prelude() { return kPrelude; }

}  // namespace gradloom::cuda
