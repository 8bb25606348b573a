// The kernels of the collectives, for any back end.
#pragma once

#include "plan/backend.h"
#include "ranks/rank.h"

namespace gradloom {

// Without a rank they can be planned, but not run.
std::shared_ptr<const Backend> with_collectives(std::shared_ptr<const Backend> backend, Rank* rank);

// What a kernel has one rank send, where the ranks form a ring.
double count_sent_bytes(const KernelSpec& spec, const Position& position);

}  // namespace gradloom
