#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

namespace {

static_assert(GRADLOOM_F64 == static_cast<int>(DType::kF64));

// Indexed by DType.
constexpr std::array<DLDataType, GRADLOOM_F64 + 1> kDlpackTypes = {{
    {kDLBool, 8, 1},
    {kDLInt, 8, 1},
    {kDLInt, 16, 1},
    {kDLInt, 32, 1},
    {kDLInt, 64, 1},
    {kDLUInt, 8, 1},
    {kDLUInt, 16, 1},
    {kDLUInt, 32, 1},
    {kDLUInt, 64, 1},
    {kDLFloat, 16, 1},
    {kDLBfloat, 16, 1},
    {kDLFloat, 32, 1},
    {kDLFloat, 64, 1},
}};

// The tensor refers to the elements, but does not own them.
Tensor borrowed(const gradloom_array& array) {
  const std::string name = text(array.name, "name");
  const auto expect = [&](bool holds, const char* fault) {
    if (!holds) throw UsageError("the array '" + name + "' " + fault);
  };
  expect(array.dtype >= 0 && array.dtype <= GRADLOOM_F64, "has no known element type");
  expect(array.rank == 0 || (array.rank > 0 && array.shape != nullptr), "has no shape");
  Tensor tensor(static_cast<DType>(array.dtype), Shape(array.shape, array.shape + array.rank),
                {std::shared_ptr<void>(), array.data});
  expect(array.data != nullptr || tensor.size() == 0, "has no data");
  expect(reinterpret_cast<uintptr_t>(array.data) % (kDlpackTypes[array.dtype].bits / 8) == 0,
         "is not aligned to its elements");
  return tensor;
}

bool is_row_major(const DLTensor& tensor) {
  int64_t stride = 1;
  for (int axis = tensor.ndim; tensor.strides != nullptr && axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

const Arrays::value_type& find(const gradloom_arrays* arrays, const char* name) {
  const auto found = given(arrays, "arrays").arrays.find(text(name, "name"));
  if (found == arrays->arrays.end()) throw UsageError(std::string("there is no array '") + name + "'");
  return *found;
}

struct Exported {
  Tensor tensor;
  Shape shape = tensor.shape();
  Shape strides = Shape(shape.size(), 1);
  DLManagedTensorVersioned managed = {.dl_tensor = {.device = {kDLCPU, 0}}};
};

}  // namespace

gradloom_array c_api::view_of(const std::string& name, const Tensor& tensor) {
  Tensor shared = tensor;
  return {name.c_str(), static_cast<int32_t>(tensor.dtype()), static_cast<int32_t>(tensor.shape().size()),
          tensor.shape().data(), shared.data()};
}

gradloom_error* gradloom_arrays_new(gradloom_arrays** arrays) {
  return produce(arrays, [] { return Arrays(); });
}
void gradloom_arrays_free(gradloom_arrays* arrays) { delete arrays; }
size_t gradloom_arrays_count(const gradloom_arrays* arrays) { return arrays != nullptr ? arrays->arrays.size() : 0; }

gradloom_error* gradloom_arrays_set(gradloom_arrays* arrays, const gradloom_array* array) {
  return guarded([&] {
    Tensor tensor = borrowed(given(array, "array"));
    given(arrays, "arrays").arrays[array->name] = std::move(tensor);
  });
}

gradloom_error* gradloom_arrays_set_dlpack(gradloom_arrays* arrays, const char* name,
                                           DLManagedTensorVersioned* tensor) {
  return guarded([&] {
    if (given(tensor, "tensor").version.major != DLPACK_MAJOR_VERSION)
      throw UsageError("the tensor is not of DLPack 1");
    const DLTensor& theirs = tensor->dl_tensor;
    const auto* const type = std::ranges::find_if(kDlpackTypes, [&](const DLDataType& ours) {
      return ours.code == theirs.dtype.code && ours.bits == theirs.dtype.bits && theirs.dtype.lanes == 1;
    });
    void* data = theirs.data != nullptr ? static_cast<std::byte*>(theirs.data) + theirs.byte_offset : nullptr;
    const Tensor view =
        borrowed({name, static_cast<int32_t>(type - kDlpackTypes.begin()), theirs.ndim, theirs.shape, data});
    if (theirs.device.device_type != kDLCPU || (view.size() > 0 && !is_row_major(theirs))) {
      throw UsageError(std::string("the array '") + name + "' must be contiguous, row-major and in host memory");
    }
    Tensor& place = given(arrays, "arrays").arrays[name];
    const auto release = [tensor](void* /*data*/) {
      if (tensor->deleter != nullptr) tensor->deleter(tensor);
    };
    place = Tensor(view.dtype(), view.shape(), {data, release});
  });
}

gradloom_error* gradloom_arrays_at(const gradloom_arrays* arrays, size_t index, gradloom_array* array) {
  return guarded([&] {
    if (index >= given(arrays, "arrays").arrays.size()) throw UsageError("there is no array " + std::to_string(index));
    const auto& [name, tensor] = *std::next(arrays->arrays.begin(), static_cast<ptrdiff_t>(index));
    given(array, "array") = view_of(name, tensor);
  });
}

gradloom_error* gradloom_arrays_get(const gradloom_arrays* arrays, const char* name, gradloom_array* array) {
  return guarded([&] { given(array, "array") = std::apply(view_of, find(arrays, name)); });
}

gradloom_error* gradloom_arrays_get_dlpack(const gradloom_arrays* arrays, const char* name,
                                           DLManagedTensorVersioned** tensor) {
  return guarded([&] {
    DLManagedTensorVersioned*& place = given(tensor, "tensor");
    auto* own = new Exported{find(arrays, name).second};
    for (size_t axis = own->shape.size(); axis-- > 1;) own->strides[axis - 1] = own->strides[axis] * own->shape[axis];
    own->managed = {
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = own,
        .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<Exported*>(self->manager_ctx); },
        .dl_tensor = {own->tensor.data(),
                      {kDLCPU, 0},
                      static_cast<int32_t>(own->shape.size()),
                      kDlpackTypes[static_cast<size_t>(own->tensor.dtype())],
                      own->shape.data(),
                      own->strides.data(),
                      0},
    };
    place = &own->managed;
  });
}
