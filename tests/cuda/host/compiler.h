#pragma once

#include <string>

#include "cuda/host/grid.h"

namespace gradloom::test {

// A kernel's text, built for the host. Starting the compiler costs more than a kernel does, so nothing is built until
// some kernel is needed, and then all that are waiting are built together. The results are kept in the build folder.
class HostKernel {
 public:
  explicit HostKernel(const std::string& text);

  size_t parameters() const;
  // Fails with the compiler's messages.
  Entry entry() const;

  struct Unit;

 private:
  const Unit* unit_;
};

}  // namespace gradloom::test
