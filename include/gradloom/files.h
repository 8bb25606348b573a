#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gradloom/train.h"

namespace gradloom {

/// One array: .npy or IDX, gzipped or not, or an ONNX tensor whose name ends in .pb.
GRADLOOM_API Tensor read_array(const std::string& path);
/// Named arrays: .npz or safetensors. With `on_skip`, an array of strings or objects is left out and reported, instead
/// of refused. Both functions map what is large, so the file must not be cut short while such a tensor is in use.
GRADLOOM_API Arrays read_arrays(const std::string& path, const std::function<void(const std::string&)>& on_skip = {});
/// Writes safetensors if the name ends in .safetensors, and otherwise .npz: whole or not at all.
GRADLOOM_API void write_arrays(const std::string& path, const Arrays& arrays);
/// LoRA factors, from a folder that PEFT or `Model::save_adapter` wrote, or from one file.
GRADLOOM_API Arrays read_adapter(const std::string& path);

/// Writes a file, whole or not at all.
GRADLOOM_API void write_file(const std::string& path, const std::string& bytes);

/// Whether the name is that of a CSV or Parquet file.
GRADLOOM_API bool is_table_name(const std::string& path);
/// Runs the model, and writes such a file, whole or not at all. It has a row for each sample: which that is, and then
/// a classifier's predicted class and probabilities, or any other model's outputs.
GRADLOOM_API void write_predictions(const std::string& path, const Model& model, const Dataset& data,
                                    const RunOptions& options = {});

/// The descriptor that a name such as /dev/stdout or /dev/fd/3 stands for.
GRADLOOM_API std::optional<int> descriptor_named(const std::string& path);

/// All that a job reads and writes, for finding out before any work that it would harm an input or lose a result.
/// An `option` is what messages call an output. An empty path is one that was not given, except to `writes`.
class GRADLOOM_API Files {
 public:
  /// A file, or a folder. Of that, the files whose names match the pattern are read, or by default the images.
  Files& reads(const std::string& path, const std::string& pattern = "");
  Files& reads(const Model& model);
  Files& reads(const Dataset& data);
  /// Its loss model, if it has one.
  Files& reads(const Objective& objective);
  /// A file that is replaced whole.
  Files& writes(const std::string& option, const std::string& path);
  /// An adapter, which is a folder of PEFT's files or one file.
  Files& reads_adapter(const std::string& path);
  Files& writes_adapter(const std::string& option, const std::string& path);
  /// A file that grows line by line. It may be a pipe, a device or a name for an inherited descriptor.
  Files& streams(const std::string& option, const std::string& path);
  /// A folder, which need not exist yet, for files whose names match the pattern. Other outputs may lie in it.
  Files& fills(const std::string& option, const std::string& folder, const std::string& pattern);
  /// What the options name: the dumps, and for training the loss model, the checkpoints and the trace too.
  Files& uses(const RunOptions& options);
  Files& uses(const TrainOptions& options);

  /// Fails if an output is an input or another output, through links too, or cannot be written. It makes nothing.
  void check() const;
  /// Makes the folders that are filled. When the result is destroyed, it removes those of them that it made and that
  /// are still empty, so that a job which is refused leaves nothing behind.
  [[nodiscard]] std::shared_ptr<void> make_folders() const;

 private:
  class Checker;
  enum class Use : std::uint8_t { kRead, kWritten, kStreamed, kFilled };
  struct Entry {
    Use use;
    std::string option;
    std::string path;
    std::string pattern;

    bool operator==(const Entry&) const = default;
  };

  Files& add(const Entry& entry);

  std::vector<Entry> entries_;
};

}  // namespace gradloom
