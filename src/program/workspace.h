#pragma once

#include "compile/compiler.h"
#include "program/device_state.h"
#include "shard/layout.h"

namespace gradloom {

struct Arrangement;
struct Batch;
class Executable;
class Rank;

// The memory that lasts from step to step.
struct StateBytes {
  int64_t weights = 0;
  int64_t optimizer = 0;  // all the rest of the state

  int64_t total() const { return weights + optimizer; }
};

// The options' back end, with the collectives of this rank. Without one, those can be planned but not run.
std::shared_ptr<const Backend> open_backend(const RunOptions& options, Rank* rank = nullptr);

// Is told of the work that is asked for, which is then not done.
class Recorder {
 public:
  virtual ~Recorder() = default;
  // The host is about to set this tensor of the state.
  virtual void note_change(const StateKey& key) = 0;
  virtual void note_run(const Executable& executable, const Batch& batch) = 0;
};

// What one rank's programs share: the state, one arena and the threads.
class Workspace {
 public:
  // For planning, the arena and new state have sizes but no memory, so programs can be compiled but not run.
  enum class Purpose : std::uint8_t { kRunning, kPlanning };

  explicit Workspace(const RunOptions& options, Purpose purpose = Purpose::kRunning);
  // The back end and the rank must outlive it.
  Workspace(const RunOptions& options, const Backend& backend, Rank* rank, Purpose purpose = Purpose::kRunning);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() = default;

  const Backend& backend() const { return backend_; }
  Compiler& compiler() { return compiler_; }
  int threads() const { return threads_; }
  bool can_run() const { return purpose_ == Purpose::kRunning; }
  // Throws Cancelled if the caller asks for that.
  void poll() const;

  // What this rank has of the state. A tensor must not be replaced once a program has read it, and may move until then.
  // On a device, each of these first fetches what programs have changed, and whatever the host may change is sent back
  // before the next program reads it. So ask for no more than is needed, and keep no reference while a program runs.
  State& state();
  const State& read_state();
  Tensor& change(const StateKey& key);
  const Tensor& read(const StateKey& key);
  void clear(const StateKey& key);
  // Which tensors there are, and their types. Their contents may be out of date.
  const State& declared() const { return state_; }
  // Of all of a tensor of the state.
  Type whole_type(const StateKey& key) const;
  // Zeros, unless it is there.
  void add_state(const StateKey& key, const Type& whole);
  // On the host.
  void* address_of(const StateKey& key) { return state_.at(key).data(); }
  DeviceState& device_state() { return device_state_; }
  // Whether a device keeps 16-bit copies of the weights from step to step. Under a budget it does not.
  bool keeps_rounded_weights() const { return keeps_rounded_weights_; }

  // From now on it keeps only its part of the state, and programs are compiled for this rank.
  void distribute(std::shared_ptr<const Arrangement> arrangement, const Position& position);
  // Null on a single rank.
  const Arrangement* arrangement() const { return arrangement_.get(); }
  const Position& position() const { return position_; }
  Rank* rank() const { return rank_; }
  Holding holding(const StateKey& key) const;
  // For planning, with the same state and arrangement, as that rank would have them. It dumps no graphs.
  std::unique_ptr<Workspace> trial(RunOptions options, const Position& position) const;

  // From now on a program must fit in what is left of the options' budget, if they have one.
  void limit_arena(const StateBytes& lasting);
  // Makes the arena this large at least, for a plan that will be run.
  void reserve_arena(int64_t bytes, const Compiled& compiled);
  void release_arena() { arena_.reset(); }
  // Keeps nothing between runs.
  std::byte* arena() const { return static_cast<std::byte*>(arena_.get()); }
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t arena_lower_bound() const { return arena_lower_bound_; }

  // Is shown each of those plans.
  std::function<void(const Graph& lowered, const Plan& plan)> on_plan;
  Recorder* recorder = nullptr;
  // The micro-batches of a training step, and the most of them that a stage of a pipeline may hold.
  int64_t parts = 1;
  int64_t in_flight = INT64_MAX;
  // Whether some program's shapes depend on the contents of a batch.
  bool reads_batches_whole = false;

 private:
  Workspace(const RunOptions& options, std::shared_ptr<const Backend> own, Purpose purpose);
  Tensor make_state(const Type& type) const;

  std::shared_ptr<const Backend> own_backend_;
  const Backend& backend_;
  Rank* rank_;
  Compiler compiler_;
  Purpose purpose_;
  State state_;
  DeviceState device_state_{backend_.device(), state_};
  std::shared_ptr<const Arrangement> arrangement_;
  Position position_;
  std::map<StateKey, Type> whole_types_;  // of the state that is divided
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  int64_t arena_lower_bound_ = 0;
  std::optional<int64_t> budget_;
  bool keeps_rounded_weights_ = !budget_;
  std::optional<StateBytes> lasting_;
  std::function<bool()> is_cancelled_;
  int threads_;
};

}  // namespace gradloom
