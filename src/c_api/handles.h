// What the C interface's files share. They use only the public C++ interface.
#pragma once

#include <atomic>
#include <cstring>

#include "gradloom/c_api.h"
#include "gradloom/gradloom.h"

// NOLINTBEGIN(readability-identifier-naming)
struct gradloom_error {
  int32_t status;
  std::string message;
  std::vector<gradloom::Question> questions;
  std::vector<std::vector<const char*>> lists;  // that the views point to
  std::vector<gradloom_question> views;
};
struct gradloom_arrays {
  gradloom::Arrays arrays;
};
struct gradloom_dataset {
  gradloom::Dataset data;
};
struct gradloom_model {
  gradloom::Model model;
  std::vector<gradloom::Model::Port> inputs = model.inputs();
  std::vector<gradloom::Model::Port> outputs = model.outputs();
};
struct gradloom_cancellation {
  std::shared_ptr<std::atomic<bool>> is_cancelled = std::make_shared<std::atomic<bool>>();
};
// NOLINTEND(readability-identifier-naming)

namespace gradloom::c_api {

// For the exception in flight.
gradloom_error* current_error() noexcept;

template <class Work>
gradloom_error* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) throw UsageError(std::string("`") + name + "` is null");
  return *pointer;
}
inline std::string text(const char* pointer, const char* name) { return &given(pointer, name); }
std::vector<std::string> list_of(const char* const* strings);

// Runs `make`, and hands the caller a new handle that holds what it gives.
template <class Handle, class Make>
gradloom_error* produce(Handle** result, const Make& make) noexcept {
  return guarded([&] {
    Handle*& place = given(result, "result");
    place = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new): `guarded` catches it
  });
}

// Fails unless the struct's init function has been called.
template <class Struct>
Struct& initialized(Struct& theirs) {
  if (theirs.size != sizeof theirs) {
    throw UsageError("an options struct has the size " + std::to_string(theirs.size) + "; call its init function");
  }
  return theirs;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the C caller's, and no temporary
}

template <class Struct>
void initialize(Struct* theirs, size_t size, Struct defaults) {
  defaults.size = size;
  if (theirs != nullptr) std::memcpy(theirs, &defaults, std::min(size, sizeof defaults));
}

gradloom_array view_of(const std::string& name, const Tensor& tensor);

// Null gives the defaults. Both fail on an option that is set, and would have no effect.
Request request_of(const gradloom_options* options, Use use);
DataOptions data_options_of(const gradloom_options* options, const gradloom_data_options& o);

}  // namespace gradloom::c_api
