// One checkpoint: the state of a run between two steps, and which run that is. docs/runs.md has the file's format.
#pragma once

#include "store/checkpoint_folder.h"
#include "train/identity.h"

namespace gradloom {

struct Checkpoint {
  State state;
  Identity identity;
  Arrays adapter;  // that the run started from, if any
  KernelChoices kernels;

  // The steps that are done.
  int64_t step() const { return *state.at(kStep).data<int64_t>(); }
};

// What a run must take over from a checkpoint whose release chose by other rules, and asked nothing.
struct Choices {
  onnx::Precedent precedent;  // none for a checkpoint of this release
  LayerMode batch_norm = LayerMode::kAuto;
  LayerMode dropout = LayerMode::kAuto;

  // Where the options leave the modes to gradloom.
  TrainOptions applied_to(TrainOptions options) const;
};
Choices choices_of(const Checkpoint& checkpoint);
// Fails unless the network trains all that the precedent did.
void check_follows(const Network& network, const onnx::Precedent& precedent);

// Shares the state's memory. It leaves out the weights that never change, since the identity vouches for those.
Checkpoint take_checkpoint(const Network& network, Workspace& workspace, Identity identity, Arrays adapter);
// Fills the state's tensors in place. The caller compares the identities first.
void restore_state(const Checkpoint& checkpoint, State& state);
// For the programs that are compiled from now on.
void follow_kernel_choices(const Checkpoint& checkpoint, const Workspace& workspace);

// Whole or not at all.
void write_checkpoint(const std::string& path, const Checkpoint& checkpoint);
Checkpoint read_checkpoint(const std::string& path);

struct FoundCheckpoint {
  std::string path;
  Checkpoint checkpoint;
};
// The newest that is whole, or nothing if there are no checkpoints. Fails if all are damaged.
std::optional<FoundCheckpoint> find_checkpoint(const std::string& folder, const Notify& notify);

}  // namespace gradloom
