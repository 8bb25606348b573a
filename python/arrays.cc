#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

#include "convert.h"

namespace gradloom::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Element {
  const char* name;
  Code code;
  std::uint8_t bits;

  nb::dlpack::dtype dtype() const { return {static_cast<std::uint8_t>(code), bits, 1}; }
};

// Indexed by DType.
constexpr auto kElements = std::to_array<Element>({
    {"bool", Code::Bool, 8},
    {"int8", Code::Int, 8},
    {"int16", Code::Int, 16},
    {"int32", Code::Int, 32},
    {"int64", Code::Int, 64},
    {"uint8", Code::UInt, 8},
    {"uint16", Code::UInt, 16},
    {"uint32", Code::UInt, 32},
    {"uint64", Code::UInt, 64},
    {"float16", Code::Float, 16},
    {"bfloat16", Code::Bfloat, 16},
    {"float32", Code::Float, 32},
    {"float64", Code::Float, 64},
});

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

std::optional<Tensor> shared(nb::handle object) {
  Array array;
  if (!nb::try_cast(object, array, false)) return std::nullopt;
  const auto* const element = std::ranges::find(kElements, array.dtype(), &Element::dtype);
  if (element == kElements.end() || reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() != 0)
    return std::nullopt;
  // What is bound to be written is checked to be writable.
  void* data = const_cast<void*>(array.data());  // NOLINT(*-const-cast)
  return Tensor(static_cast<DType>(element - kElements.begin()),
                Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), {std::make_shared<Array>(array), data});
}

Tensor tensor_of(const std::string& name, nb::handle object, Access access) {
  std::optional<Tensor> tensor = shared(object);
  if (!tensor && access == Access::kRead)
    tensor = shared(nb::module_::import_("gradloom._arrays").attr("plain")(object));
  if (!tensor) {
    throw UsageError("'" + name + "' is no " + (access == Access::kRead ? "" : "contiguous ") +
                     "array of real numbers in host memory");
  }
  if (nb::ndarray<nb::device::cpu> writable; access == Access::kWrite && !nb::try_cast(object, writable, false)) {
    throw UsageError("'" + name + "' is read-only; what is bound must be writable");
  }
  return *tensor;
}

Tensor widened(const Tensor& halves) {
  Tensor floats(DType::kF32, halves.shape());
  const std::span bits(halves.data<std::uint16_t>(), halves.size());
  std::ranges::transform(bits, floats.data<std::uint32_t>(), [](std::uint32_t high) { return high << 16U; });
  return floats;
}

}  // namespace

const char* numpy_name(DType dtype) { return kElements[static_cast<size_t>(dtype)].name; }

Arrays arrays_of(nb::handle mapping, Access access) {
  if (nb::isinstance<nb::str>(mapping) || nb::hasattr(mapping, "__fspath__")) {
    throw nb::type_error("expected arrays by name, found a path; read a file with gradloom.Dataset");
  }
  Arrays arrays;
  for (const auto& [key, value] :
       nb::isinstance<nb::dict>(mapping) ? nb::borrow<nb::dict>(mapping) : copied_dict(mapping)) {
    std::string name;
    if (!nb::try_cast(key, name)) throw UsageError("an array's name must be a string");
    arrays[name] = tensor_of(name, value, access);
  }
  return arrays;
}

nb::object to_numpy(const Tensor& tensor) {
  auto* own = new Tensor(tensor.dtype() == DType::kBF16 ? widened(tensor) : tensor);
  const nb::capsule owner(own, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(own->shape().begin(), own->shape().end());
  const nb::dlpack::dtype dtype = kElements[static_cast<size_t>(own->dtype())].dtype();
  nb::object array = nb::ndarray<nb::numpy>(own->data(), shape.size(), shape.data(), owner, nullptr, dtype).cast();
  if (own->dtype() != tensor.dtype()) array.attr("setflags")(false);  // a write to the copy would be lost
  return array;
}

nb::dict to_numpy(const Arrays& arrays) {
  nb::dict objects;
  for (const auto& [name, tensor] : arrays) objects[nb::cast(name)] = to_numpy(tensor);
  return objects;
}

}  // namespace gradloom::python
