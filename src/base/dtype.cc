#include "base/dtype.h"

#include <algorithm>
#include <array>

namespace gradloom {
namespace {

constexpr std::array<std::string_view, 13> kNames = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                                     "u32",  "u64", "f16", "bf16", "f32", "f64"};

}  // namespace

std::string_view to_string(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto index = static_cast<size_t>(std::ranges::find(kNames, name) - kNames.begin());
  if (index == kNames.size()) return std::nullopt;
  return static_cast<DType>(index);
}

int64_t size_of(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return int64_t{sizeof(T)}; });
}

}  // namespace gradloom
