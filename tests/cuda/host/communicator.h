#pragma once

#include "backends/cuda/driver.h"
#include "cuda/host/lanes.h"

namespace gradloom::test {

// The group of `hosts`, for arrays in a test device's memory. Any other array is an Error.
std::unique_ptr<Communicator> reach_through(Communicator& hosts, std::shared_ptr<Lanes> lanes,
                                            const cuda::Driver::Connection& connection);

}  // namespace gradloom::test
