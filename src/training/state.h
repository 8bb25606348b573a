#pragma once

#include "ir/builder.h"

namespace gradloom {

// The tensors that last from one step to the next, by name, as a step's graph sees them.
class StateAccess {
 public:
  virtual ~StateAccess() = default;
  // Its value before the step. One that does not exist yet starts as zeros.
  virtual Value read(const std::string& name, const Type& type) = 0;
  virtual void write(const std::string& name, Value next) = 0;
};

}  // namespace gradloom
