#pragma once

#include "gradloom/learning.h"
#include "gradloom/model.h"
#include "gradloom/options.h"

namespace gradloom {

/// What a backward pass does with an argument's gradient.
enum class GradientRequest : std::uint8_t { kNone, kWrite, kAdd };

/// The caller's buffers, by tensor's name. They are read and written in place, so each must have its tensor's type.
struct Binding {
  /// The inputs that the outputs need. It may also hold weights and running statistics, which are otherwise the model's
  /// own, and tensors that nodes compute, which then skips the work that makes them.
  Arrays arguments;
  /// By default kWrite for the parameters, and kNone for all else.
  std::map<std::string, GradientRequest> requests;
  /// A gradient or an output that has no buffer here gets one, of zeros.
  Arrays gradients;
  Arrays outputs;
};

/// Memory for all that lives between a forward pass and its backward pass. Copies share it, and it grows to suit the
/// largest executor that has it. Only the one that last ran forward can run backward.
class GRADLOOM_API MemoryPool {
 public:
  MemoryPool();
  MemoryPool(const MemoryPool&) = default;
  MemoryPool& operator=(const MemoryPool&) = default;
  ~MemoryPool() = default;
  std::int64_t bytes() const;

 private:
  friend class Executor;
  struct State;
  std::shared_ptr<State> state_;
};

struct ExecutorOptions {
  /// The batch size, the loss scale and the memory budget do not apply.
  RunOptions run;
  /// The tensors to compute. By default the model's outputs.
  std::vector<std::string> outputs;
  /// The form of these layers in a forward pass for training. By default it is kTraining.
  std::optional<LayerMode> batch_norm;
  std::optional<LayerMode> dropout;
  /// Puts the nodes whose names match a pattern on a device, "cpu", "cpu:N", "cuda" or "cuda:N". The first pattern that
  /// matches holds, and the other nodes are on `run.device`. The buffers are the host's: what a group of nodes on a GPU
  /// reads and writes is copied.
  std::vector<std::pair<std::string, std::string>> devices;
  MemoryPool pool;
};

/// Runs a model's forward and backward passes on the caller's buffers, and leaves the update to the caller.
///
/// A call that is refused changes nothing. One thread at a time may use the executors that share weights or a pool.
class GRADLOOM_API Executor {
 public:
  enum class Mode : std::uint8_t { kTraining, kInference };
  using Monitor = std::function<void(const std::string& name, const Tensor& value)>;

  Executor(Model model, const Binding& binding, ExecutorOptions options = {});
  Executor(Executor&& other) noexcept;
  Executor& operator=(Executor&& other) noexcept;
  ~Executor();

  /// Another executor, for other shapes or buffers. It shares this one's pool, and takes from this one the arguments
  /// and requests that `binding` leaves out, and the gradients of those arguments.
  Executor rebind(const Binding& binding) const;

  /// For training it moves the running statistics on, draws new random numbers, and keeps what `backward` needs.
  const Arrays& forward(Mode mode);
  /// Runs the next kernel of a forward pass, starting one if none is under way. Gives the number that are left.
  std::int64_t partial_forward(Mode mode);
  /// From the gradients of the outputs; one that is left out is zero. A single output of one element needs none. It may
  /// be called again, but the arguments must be as they were in the forward pass.
  const Arrays& backward(const Arrays& head_gradients = {});

  /// Has each forward pass show the tensors whose names match, as soon as they are computed. No patterns ends that.
  void set_monitor(const std::vector<std::string>& patterns, Monitor monitor);
  /// The kernels of a forward pass, and for training of the backward pass, with their devices and their memory.
  std::string plan(Mode mode = Mode::kTraining);

  /// The buffers in use. The auxiliary state is the running statistics, which are not among the arguments.
  const Arrays& arguments() const;
  const Arrays& auxiliary() const;
  const Arrays& gradients() const;
  const Arrays& outputs() const;

  /// A copy of the model, with the weights and the statistics as they are now.
  Model model() const;

 private:
  class State;
  explicit Executor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace gradloom
