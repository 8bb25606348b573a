// Between whole tensors on the host and the ranks' shares of them.
#pragma once

#include "ranks/rank.h"

namespace gradloom {

// In memory of its own.
Tensor share_of(const Tensor& whole, const Holding& holding, const Position& position);

// Every rank calls this with its share, and gets the whole.
Tensor join_shares(Tensor share, const Type& whole, const Holding& holding, Rank& rank);

// Gives the system back the pages that lie within a tensor, whose elements are then unspecified.
void release_memory(Tensor tensor);

}  // namespace gradloom
