#include "program/workspace.h"

#include "backends/cpu/lower/backend.h"
#include "backends/cuda/backend.h"
#include "base/os/system.h"
#include "compile/device_name.h"
#include "program/shortfall.h"
#include "ranks/arrangement.h"
#include "ranks/collectives.h"
#include "ranks/shares.h"

namespace gradloom {
namespace {

constexpr int kMaxThreads = 1024;

int count_threads(const RunOptions& options) {
  require(options.threads >= 0 && options.threads <= kMaxThreads, "the thread count is {}; expected 1 to {}",
          options.threads, kMaxThreads);
  return options.threads > 0 ? options.threads : os::available_cores();
}

std::optional<int64_t> budget_of(const RunOptions& options) {
  const int64_t budget = options.memory_budget.value_or(1);
  require(budget > 0, "the memory budget is {}; expected some bytes", budget);
  return options.memory_budget;
}

}  // namespace

std::shared_ptr<const Backend> open_backend(const RunOptions& options, Rank* rank) {
  const DeviceName name = DeviceName::parse(options.device);
  require(name.is_gpu || !options.tf32, "--tf32 needs --device cuda");
  require(name.is_gpu || !options.autotune, "--autotune needs --device cuda");
  if (!name.is_gpu) return with_collectives({std::shared_ptr<void>(), &cpu::backend()}, rank);
  std::shared_ptr<cuda::Driver> driver = cuda::open_driver(name.ordinal.value_or(0));
  if (rank != nullptr) rank->use_gpu(driver);
  return with_collectives(cuda::make_backend(std::move(driver), options.tf32, options.autotune), rank);
}

Workspace::Workspace(const RunOptions& options, Purpose purpose) : Workspace(options, open_backend(options), purpose) {}

Workspace::Workspace(const RunOptions& options, std::shared_ptr<const Backend> own, Purpose purpose)
    : Workspace(options, *own, nullptr, purpose) {
  own_backend_ = std::move(own);
}

Workspace::Workspace(const RunOptions& options, const Backend& backend, Rank* rank, Purpose purpose)
    : backend_(backend),
      rank_(rank),
      compiler_(backend_, options),
      purpose_(purpose),
      budget_(budget_of(options)),
      is_cancelled_(options.is_cancelled),
      threads_(count_threads(options)) {}

void Workspace::poll() const {
  if (is_cancelled_ && is_cancelled_()) throw Cancelled("the work was cancelled");
}

Tensor Workspace::make_state(const Type& type) const {
  return can_run() ? zeros(type) : Tensor(type.dtype, type.shape, nullptr);
}

Type Workspace::whole_type(const StateKey& key) const {
  return whole_types_.contains(key) ? whole_types_.at(key) : type_of(state_.at(key));
}

Holding Workspace::holding(const StateKey& key) const { return arrangement_ ? arrangement_->holding(key) : Holding(); }

void Workspace::add_state(const StateKey& key, const Type& whole) {
  if (state_.contains(key)) return;
  if (holding(key) != Holding()) whole_types_[key] = whole;
  state_[key] = make_state(holding(key).local_type(whole, position_));
}

State& Workspace::state() {
  for (const auto& [key, tensor] : state_) change(key);
  return state_;
}

const State& Workspace::read_state() {
  for (const auto& [key, tensor] : state_) read(key);
  return state_;
}

Tensor& Workspace::change(const StateKey& key) {
  if (recorder != nullptr) recorder->note_change(key);
  device_state_.download(key);
  device_state_.note_changed(key);
  return state_.at(key);
}

const Tensor& Workspace::read(const StateKey& key) {
  device_state_.download(key);
  return state_.at(key);
}

void Workspace::clear(const StateKey& key) {
  if (recorder != nullptr) recorder->note_change(key);
  device_state_.note_changed(key);
  std::fill_n(state_.at(key).data(), state_.at(key).bytes(), std::byte());
}

void Workspace::distribute(std::shared_ptr<const Arrangement> arrangement, const Position& position) {
  arrangement_ = std::move(arrangement);
  position_ = position;
  for (auto& [key, tensor] : state()) {
    const Holding held = holding(key);
    if (held == Holding()) continue;
    const Type& whole = whole_types_[key] = type_of(tensor);
    tensor = can_run() ? share_of(tensor, held, position) : make_state(held.local_type(whole, position));
  }
}

std::unique_ptr<Workspace> Workspace::trial(RunOptions options, const Position& position) const {
  options.dump_folder.clear();
  auto other = std::make_unique<Workspace>(options, backend_, nullptr, Purpose::kPlanning);
  other->keeps_rounded_weights_ = keeps_rounded_weights_;
  for (const auto& [key, tensor] : state_) other->add_state(key, whole_type(key));
  if (arrangement_) other->distribute(arrangement_, position);
  return other;
}

void Workspace::limit_arena(const StateBytes& lasting) {
  if (!budget_) return;
  lasting_ = lasting;
  compiler_.limit_arena(*budget_ - lasting.total());
}

void Workspace::reserve_arena(int64_t bytes, const Compiled& compiled) {
  const auto& [lowered, plan] = compiled;
  if (budget_ && lasting_ && lasting_->total() + bytes > *budget_) {
    throw Error(describe_shortfall(*budget_, *lasting_, bytes, describe_largest(plan)));
  }
  if (on_plan) on_plan(lowered, plan);
  arena_lower_bound_ = std::max(arena_lower_bound_, plan.arena_lower_bound + bytes - plan.task.arena_bytes());
  if (bytes > arena_bytes_) {
    arena_.reset();
    arena_bytes_ = bytes;
  }
  if (arena_ || !can_run()) return;
  arena_ = backend_.device().allocate(arena_bytes_, Device::Memory::kPrivate);
}

}  // namespace gradloom
