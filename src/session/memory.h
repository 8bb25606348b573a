// The memory that lasts from step to step.
#pragma once

#include "session/network.h"

namespace gradloom {

struct StateBytes {
  int64_t weights = 0;
  int64_t optimizer = 0;  // all the rest of the state
};

StateBytes count_state(const Network& network, Workspace& workspace);

}  // namespace gradloom
