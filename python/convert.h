// Between Python's objects and the library's.
#pragma once

#include <nanobind/nanobind.h>

#include "gradloom/gradloom.h"

namespace gradloom::python {

namespace nb = nanobind;

inline nb::dict copied_dict(nb::handle mapping) { return nb::borrow<nb::dict>(nb::handle(&PyDict_Type)(mapping)); }

// From a mapping of names to whatever has the buffer protocol or DLPack. The memory is shared, and kept alive. An array
// that is not contiguous is copied, unless it is being bound, when it must be writable too.
enum class Access : std::uint8_t { kRead, kWrite };
Arrays arrays_of(nb::handle mapping, Access access = Access::kRead);

// NumPy arrays that share the memory. NumPy has no bfloat16, so that is a read-only copy in float32.
nb::object to_numpy(const Tensor& tensor);
nb::dict to_numpy(const Arrays& arrays);
const char* numpy_name(DType dtype);

// From keyword arguments that have the command line's names. One that is unknown, or of no use there, is a TypeError.
Request request_of(const nb::dict& keywords, Use use);
// What gradloom/_keywords.py needs of the table of options.
void add_options(nb::module_& m);

// A model of the call's own, from a Model, a path or a file's contents.
Model own_model(nb::handle source);

void add_executor(nb::module_& m);

// Runs `work` with the interpreter free for other threads.
template <class Work>
auto released(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

}  // namespace gradloom::python
