// A run's checkpoints, as files that are named after their steps.
#pragma once

#include <functional>

#include "gradloom/train.h"
#include "store/sealed.h"

namespace gradloom {

using Notify = std::function<void(const std::string&)>;

// Calls `read` with the newest checkpoint, and with older ones while it finds them damaged. Returns false if there are
// none, and fails if all are damaged.
bool read_newest_checkpoint(const std::string& folder, const Notify& notify,
                            const std::function<void(const std::string& path)>& read);

// Keeps other runs out of the folder for as long as it lives.
class CheckpointFolder {
 public:
  // The folder must exist. Fails if it cannot be written, is in use, or holds checkpoints that are not to be resumed.
  explicit CheckpointFolder(const Checkpoints& options);

  // Removes what a killed run left, and sets aside the checkpoints after this step, which must be damaged.
  void start_after(int64_t step) const;
  // Has the checkpoint written, and only then removes the oldest.
  void add(int64_t step, const std::function<void(const std::string& path)>& write) const;

 private:
  void remove_oldest() const;

  const Checkpoints& options_;
  std::shared_ptr<void> lock_;
};

}  // namespace gradloom
