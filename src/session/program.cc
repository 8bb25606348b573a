#include "session/program.h"

#include <cstring>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/lower/backend.h"
#include "ops/flops.h"
#include "session/memory.h"

namespace gradloom {
namespace {

// A model that is specialised on its data could otherwise gain a variant with every batch.
constexpr size_t kMaxVariants = 32;
constexpr int kMaxThreads = 1024;

}  // namespace

Workspace::Workspace(const RunOptions& options, Purpose purpose) : Workspace(options, cpu::backend(), purpose) {}

Workspace::Workspace(const RunOptions& options, const Backend& backend, Purpose purpose)
    : compiler_(backend, options),
      purpose_(purpose),
      budget_(options.memory_budget),
      is_cancelled_(options.is_cancelled),
      threads_(options.threads > 0 ? options.threads : cpu::available_cores()) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    throw UsageError(strf("the thread count is {}; expected 1 to {}", options.threads, kMaxThreads));
  }
  if (budget_ && *budget_ <= 0) throw UsageError(strf("the memory budget is {}; expected some bytes", *budget_));
}

void Workspace::poll() const {
  if (is_cancelled_ && is_cancelled_()) throw Cancelled("the work was cancelled");
}

Tensor Workspace::make_state(const Type& type) const {
  return purpose_ == Purpose::kRunning ? zeros(type) : Tensor(type.dtype, type.shape, nullptr);
}

void Workspace::limit_arena(const StateBytes& lasting) {
  if (!budget_) return;
  lasting_ = lasting;
  compiler_.limit_arena(*budget_ - lasting.total());
}

void Workspace::reserve_arena(const Graph& lowered, const Plan& plan) {
  if (budget_ && lasting_ && lasting_->total() + plan.task.arena_bytes() > *budget_) {
    throw Error(describe_shortfall(*budget_, *lasting_, plan.task.arena_bytes(), describe_largest(lowered, plan)));
  }
  if (on_plan) on_plan(lowered, plan);
  arena_lower_bound_ = std::max(arena_lower_bound_, plan.arena_lower_bound);
  if (plan.task.arena_bytes() > arena_bytes_) {
    arena_.reset();
    arena_bytes_ = plan.task.arena_bytes();
  }
  if (!arena_ && purpose_ == Purpose::kRunning) arena_ = allocate(arena_bytes_);
}

StepGraph::StepGraph(Workspace& workspace, const Batch& batch)
    : workspace_(workspace), batch_(batch), batch_values_(builder_.inputs(batch.types)), inputs_(batch.data) {}

Tensor StepGraph::specialize(size_t array) {
  Tensor contents = uninitialized(batch_.types[array]);
  std::copy_n(static_cast<const std::byte*>(batch_.data[array]), contents.bytes(), contents.data());
  return specialized_[array] = contents;
}

Value StepGraph::read(const std::string& name, const Type& type) {
  if (!reads_.contains(name)) {
    Arrays& state = workspace_.state();
    if (!state.contains(name)) state[name] = workspace_.make_state(type);
    check(type_of(state[name]) == type, "the state '{}' is {}, expected {}", name, type_of(state[name]), type);
    inputs_.push_back(state[name].data());
    reads_[name] = builder_.input(type, name);
  }
  return reads_[name];
}

int StepGraph::position_of(const std::string& name) const {
  const ValueIds& inputs = builder_.graph().inputs;
  return static_cast<int>(std::ranges::lower_bound(inputs, reads_.at(name).id()) - inputs.begin());
}

bool Program::Variant::suits(const Batch& batch) const {
  return types == batch.types && whole_samples == batch.whole_samples &&
         std::ranges::all_of(specialized, [&](const auto& entry) {
           const auto& [array, contents] = entry;
           return std::memcmp(batch.data[array], contents.data(), contents.bytes()) == 0;
         });
}

Program::Variant Program::compile(const Batch& batch) {
  const cpu::ThreadScope threads(workspace_.threads());
  StepGraph step(workspace_, batch);
  Values values = build_(step);
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const Value value : values) outputs.push_back(results.emplace_back(uninitialized(value.type())).data());
  StateUpdates updates;
  for (const auto& [name, next] : step.writes_) {
    step.read(name, next.type());
    const int input = step.position_of(name);
    updates.push_back({static_cast<int>(values.size()), input});
    values.push_back(next);
    outputs.push_back(step.inputs_[input]);
  }
  Compiler& compiler = workspace_.compiler();
  auto [lowered, plan] = compiler.plan(compiler.lower(step.builder_.finish(values)), updates);
  workspace_.reserve_arena(lowered, plan);
  return {batch.types,
          batch.whole_samples,
          step.specialized_,
          std::move(plan),
          {count_flops(lowered), estimate_time(lowered)},
          step.inputs_,
          outputs,
          results};
}

Program::Variant& Program::variant_for(const Batch& batch) {
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) { return variant.suits(batch); });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
  } else {
    if (variants_.size() == kMaxVariants) variants_.pop_back();
    variants_.push_front(compile(batch));
  }
  return variants_.front();
}

void Program::renew_results() {
  Variant& last = variants_.front();
  for (size_t i = 0; i < last.results.size(); ++i)
    last.outputs[i] = (last.results[i] = uninitialized(type_of(last.results[i]))).data();
}

const std::vector<Tensor>& Program::run(const Batch& batch) {
  Variant& variant = variant_for(batch);
  std::ranges::copy(batch.data, variant.inputs.begin());
  const cpu::ThreadScope threads(workspace_.threads());
  variant.plan.task.run(variant.inputs, variant.outputs, workspace_.arena());
  return variant.results;
}

}  // namespace gradloom
