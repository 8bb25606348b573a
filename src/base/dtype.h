#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"
#include "gradloom/tensor.h"

namespace gradloom {

using std::int64_t;
using std::size_t;

// "f32", "i64", "bool" and so on.
std::string_view to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::kBool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::kU8 && dtype <= DType::kU64; }

// Calls `f.operator()<T>()`, where T is the C++ type of the elements.
template <class F>
decltype(auto) visit_dtype(DType dtype, F&& f) {
  switch (dtype) {
    case DType::kBool: return f.template operator()<bool>();
    case DType::kI8: return f.template operator()<std::int8_t>();
    case DType::kI16: return f.template operator()<std::int16_t>();
    case DType::kI32: return f.template operator()<std::int32_t>();
    case DType::kI64: return f.template operator()<std::int64_t>();
    case DType::kU8: return f.template operator()<std::uint8_t>();
    case DType::kU16: return f.template operator()<std::uint16_t>();
    case DType::kU32: return f.template operator()<std::uint32_t>();
    case DType::kU64: return f.template operator()<std::uint64_t>();
    case DType::kF16: return f.template operator()<Float16>();
    case DType::kBF16: return f.template operator()<BFloat16>();
    case DType::kF32: return f.template operator()<float>();
    case DType::kF64: break;
  }
  return f.template operator()<double>();
}

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// The type that arithmetic on a T is done in.
template <class T>
using Arithmetic = std::conditional_t<kIsHalf<T>, float, T>;

// static_cast, but defined for every value: a float beyond an integer's range saturates, and NaN becomes 0.
template <class To, class From>
To convert_element(From value) {
  if constexpr (kIsHalf<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : To{0};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace gradloom

template <>
struct fmt::formatter<gradloom::DType> : gradloom::ToStringFormatter {};
