// The memory of all the test devices. Private memory has two addresses: the one that is given out cannot be touched,
// and queued work uses the other.
#pragma once

#include "runtime/device.h"

namespace gradloom::test {

void* map_memory(int64_t bytes, Device::Memory memory);
void unmap_memory(void* address);

// Where queued work finds these bytes, or null if they are ordinary memory. Fails if they run past their allocation.
void* reach(const void* address, int64_t bytes);

}  // namespace gradloom::test
