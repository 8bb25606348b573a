#pragma once

#include "gradloom/train.h"
#include "messages.h"

namespace gradloom::cli {

// How a checkpoint folder knows its own run's log and event file, wherever they are: by their first bytes, which hold a
// reading of the clock. docs/runs.md has the format. Without a folder, nothing is recorded.
class RunRecord {
 public:
  static std::string path_in(const std::string& folder);

  // A run that is not resumed starts with an empty record.
  RunRecord(const Checkpoints& options, Failures& failures);

  // What the folder held when this was made.
  bool has_checkpoint() const { return has_checkpoint_; }
  bool is_stored() const { return is_stored_; }

  // Whether the file is this run's. If the folder has checkpoints but no record, any file is taken to be.
  bool knows(const std::string& path) const;
  // Records that a file which begins like this is this run's. Call it before writing the file.
  void claim(std::string_view beginning);
  void save();

 private:
  using Mark = std::pair<std::uint32_t, std::uint32_t>;  // a count of bytes, and their CRC-32C

  void read();

  Failures& failures_;
  std::string path_;
  std::vector<Mark> marks_;
  bool has_checkpoint_ = false;
  bool is_stored_ = false;
};

}  // namespace gradloom::cli
