// What a run's ranks do together with their state, before and after the steps. Each function is called by every rank,
// and does little on a rank that is alone.
#pragma once

#include "ranks/rank.h"
#include "train/checkpoint.h"

namespace gradloom {

// Fails, naming the differences, on a rank whose facts are not the first's.
void check_agreement(const Identity& own, Rank& rank);

// Ranks that are threads get their own copy of what they would otherwise all change in the model.
void unshare_weights(const Network& network, Workspace& workspace, const Rank& rank);
// The model's copy of each divided weight gives up its memory, until `collect_weights`.
void release_weights(const Network& network, Workspace& workspace, Rank& rank);
// Makes the weights whole again on the first rank of each process. Nothing may be run after it.
void collect_weights(const Network& network, Workspace& workspace, Rank& rank);

// The first rank gets whole tensors in place of its shares.
void collect(Checkpoint& checkpoint, const Workspace& workspace, Rank& rank);
// Fills every rank's state from the first's checkpoint.
void restore_shares(const State& saved, Workspace& workspace, Rank& rank);

}  // namespace gradloom
