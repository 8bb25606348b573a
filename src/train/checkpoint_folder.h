// A run's checkpoints, as files that are named after their steps.
#pragma once

#include "train/checkpoint.h"

namespace gradloom {

using Notify = std::function<void(const std::string&)>;

struct FoundCheckpoint {
  std::string path;
  Checkpoint checkpoint;
};

// The newest that is whole, or nothing if there are no checkpoints. Fails if all are damaged.
std::optional<FoundCheckpoint> find_checkpoint(const std::string& folder, const Notify& notify);

// Keeps other runs out of the folder for as long as it lives.
class CheckpointFolder {
 public:
  // The folder must exist. Fails if it cannot be written, is in use, or holds checkpoints that are not to be resumed.
  explicit CheckpointFolder(const Checkpoints& options);

  // Removes what a killed run left, and sets aside the checkpoints after this step, which must be damaged.
  void start_after(int64_t step) const;
  // Writes the checkpoint, and only then removes the oldest.
  void add(const Checkpoint& checkpoint) const;

 private:
  void remove_oldest() const;

  const Checkpoints& options_;
  std::shared_ptr<void> lock_;
};

}  // namespace gradloom
