#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradloom/custom.h"

namespace gradloom {

/// The type of products' operands and of the activations that are kept. Weights, sums and the loss stay fp32.
enum class Precision : std::uint8_t { kFp32, kBf16, kFp16 };

/// The factor on the loss that keeps 16-bit gradients from underflowing. A step that overflows is skipped.
struct LossScale {
  double initial = 65536;
  /// As PyTorch's GradScaler: halves on an overflow, and doubles after 2,000 steps without one.
  bool is_automatic = true;
};

/// How a model is run.
struct RunOptions {
  /// 0 chooses. `run` and `gradients` then take the arrays whole. The others take the batch size that the model was
  /// exported with if that is fixed, and otherwise 32.
  std::int64_t batch_size = 0;
  std::uint64_t seed = 0;
  /// Of each rank. 0 is as many as the cores that the process may use, divided among the ranks that use them too.
  int threads = 0;
  /// "cpu", "cuda" or "cuda:N". With "cuda", the ranks on one host take its GPUs in turn.
  std::string device = "cpu";
  /// Lets a GPU round the factors of fp32 products to TF32.
  bool tf32 = false;
  /// Lets a GPU choose among its libraries' deterministic kernels by timing them once. A checkpoint keeps the choices.
  bool autotune = false;
  Precision precision = Precision::kFp32;
  /// By default automatic with fp16, and otherwise none.
  std::optional<LossScale> loss_scale;
  /// The most that a plan's `total` may be, in bytes.
  std::optional<std::int64_t> memory_budget;
  std::vector<std::string> disabled_passes;
  std::vector<CustomPass> custom_passes;
  /// If set, the IR is written to this folder after each pass.
  std::string dump_folder;
  /// Is told of each decision that is made for the caller.
  std::function<void(const std::string&)> notify;
  /// Is asked between batches while outputs or metrics are computed. Returning true ends that with Cancelled.
  std::function<bool()> is_cancelled;
  /// The axis that counts an array's samples, or nothing for one that goes whole with every batch. For the others it is
  /// axis 0, unless the graph shows otherwise.
  std::map<std::string, std::optional<std::int64_t>> sample_axes;
};

}  // namespace gradloom
