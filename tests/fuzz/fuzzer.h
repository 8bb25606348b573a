// What the fuzz targets share. An Error is the right answer to bad input, and anything else is a fault.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>

#include "base/tensor.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size);

namespace gradloom::fuzz {

// Unlike an Error, it is not caught.
[[noreturn]] inline void fault(const std::string& message) { throw std::logic_error(message); }

template <class Work>
void may_refuse(const Work& work) {
  try {
    work();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

template <class Work>
auto must_succeed(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fault(error.what());
  }
}

// Reads every element, so that the sanitizers see one that is missing or misaligned, or a bool that is neither 0 nor 1.
inline void touch(const Tensor& tensor) { converted(tensor, tensor.dtype() == DType::kF32 ? DType::kI8 : DType::kF32); }

// The path of a file of these bytes. It is alone in its folder, since a model can name the files beside it.
inline std::string as_file(const char* bytes, size_t size) {
  namespace fs = std::filesystem;
  struct Folder {
    Folder() { fs::create_directory(path); }
    ~Folder() { fs::remove_all(path); }
    fs::path path = fs::temp_directory_path() / strf("gradloom-fuzz-{}", getpid());
  };
  static const Folder folder;
  const fs::path path = folder.path / "input";
  fs::remove(path);  // some file systems go to the disk when a file is overwritten
  if (!std::ofstream(path, std::ios::binary).write(bytes, size).flush()) fault("cannot write " + path.string());
  return path;
}

}  // namespace gradloom::fuzz
