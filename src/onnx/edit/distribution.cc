#include "onnx/edit/distribution.h"

#include <cmath>
#include <numbers>

#include "base/random.h"

namespace gradloom::onnx {

Distribution Distribution::for_fan_in(int64_t fan_in) {
  return {Kind::kUniform, 1 / std::sqrt(std::max<int64_t>(fan_in, 1))};
}

Tensor Distribution::draw(const Type& type, std::uint64_t seed, const std::string& name) const {
  if (kind == Kind::kConstant) return filled(type, scale);
  std::uint64_t key = seed;
  for (const unsigned char letter : name) key = random_bits(key, letter);
  const auto number = [&](std::uint64_t index) {
    const double first = random_uniform(key, 2 * index);
    if (kind == Kind::kUniform) return scale * (2 * first - 1);
    const double angle = 2 * std::numbers::pi * random_uniform(key, 2 * index + 1);
    return scale * std::sqrt(-2 * std::log(1 - first)) * std::cos(angle);  // Box and Muller's transform
  };
  Tensor tensor = uninitialized(type);
  visit_dtype(type.dtype, [&]<class T>() {
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.data<T>()[i] = convert_element<T>(number(i));
  });
  return tensor;
}

}  // namespace gradloom::onnx
