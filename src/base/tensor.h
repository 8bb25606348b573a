// What the library does with host tensors, beyond the public class.
#pragma once

#include <vector>

#include "base/shape.h"
#include "gradloom/tensor.h"

namespace gradloom {

// Of every allocation and every arena offset: a cache line, and the widest vector.
constexpr int64_t kAlignment = 64;

// Uninitialised, aligned memory. Fails with an Error when there is none.
std::shared_ptr<void> allocate(int64_t bytes);

inline Type type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }
inline Tensor uninitialized(const Type& type) { return {type.dtype, type.shape}; }
Tensor zeros(const Type& type);
Tensor filled(const Type& type, double value);

// Tensors from row-major values, which are converted to the type's elements.
Tensor from_doubles(const Type& type, const std::vector<double>& values);
Tensor from_ints(const Type& type, const Ints& values);
std::vector<double> to_doubles(const Tensor& tensor);
Ints to_ints(const Tensor& tensor);

// Element by element, as convert_element. Shares the elements when the type is the same.
Tensor converted(const Tensor& tensor, DType dtype);
void convert_elements(DType from, const void* source, DType to, void* destination, int64_t count);

// Samples [begin, end) of axis 0, sharing the elements.
Tensor rows_of(const Tensor& tensor, int64_t begin, int64_t end);

// The same type and the same bits.
bool identical(const Tensor& a, const Tensor& b);
// Has elements, and all have the same bits.
bool is_uniform(const Tensor& tensor);

Arrays cloned(Arrays arrays);
// Converts each of `values` into the tensor of its name. Fails with a UsageError, before it changes any, on another
// name or shape.
void overwrite(Arrays tensors, const Arrays& values);

}  // namespace gradloom
