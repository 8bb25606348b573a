#pragma once

#include "base/dtype.h"

namespace gradloom::data {

// Where `position` goes in the random permutation of [0, count) that `key` picks. It needs no table, so shuffling takes
// no memory however many samples there are.
int64_t permuted(int64_t position, int64_t count, std::uint64_t key);

}  // namespace gradloom::data
