#include "ops/random.h"

#include "base/random.h"
#include "ops/constant.h"
#include "ops/elementwise.h"

namespace gradloom {

Value derive_key(Value key, Value stream) { return elementwise(ScalarOp::kHash, {key, convert(stream, DType::kU64)}); }

Value derive_key(Value key, std::string_view stream) {
  std::uint64_t hash = 0;
  for (const char c : stream) hash = random_bits(hash, static_cast<unsigned char>(c));
  return derive_key(key, constant(key.builder(), from_ints({DType::kU64, {}}, {static_cast<int64_t>(hash)})));
}

Value random_uniform(Value key, const Shape& shape) {
  const Value top_bits = elementwise(ScalarOp::kShiftRight, {derive_key(key, positions(key.builder(), shape)), 40});
  // By way of i32, which every instruction set converts quickly.
  return convert(convert(top_bits, DType::kI32), DType::kF32) * 0x1p-24;
}

}  // namespace gradloom
