#pragma once

#include "comm/communicator.h"

namespace gradloom::test {

// The group of `hosts`, for arrays in a test device's memory. Any other array is an Error.
std::unique_ptr<Communicator> reach_through(Communicator& hosts);

}  // namespace gradloom::test
