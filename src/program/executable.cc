#include "program/executable.h"

#include <cstring>

#include "backends/cpu/kernels/parallel.h"
#include "ops/collective.h"
#include "ops/flops.h"
#include "ranks/arrangement.h"
#include "ranks/collectives.h"
#include "shard/partition.h"

namespace gradloom {
namespace {

const StateKey kTokenKey = StateKey::of_part("token");

Tensor make_result(const Type& type, const Workspace& workspace) {
  if (!workspace.can_run()) return uninitialized(type);
  return {type.dtype, type.shape, workspace.backend().device().allocate(type.bytes(), Device::Memory::kPinned)};
}

}  // namespace

void Cost::operator+=(const Cost& more) {
  for (const auto part :
       {&Cost::flops, &Cost::time, &Cost::traffic, &Cost::kernels, &Cost::sent_bytes, &Cost::exchanges}) {
    this->*part += more.*part;
  }
}

Executable::Executable(Workspace& workspace, const Batch& batch, const Build& build, bool is_phased)
    : workspace_(workspace),
      types_(batch.types),
      whole_samples_(batch.whole_samples),
      longest_packed_(batch.longest_packed) {
  const cpu::ThreadScope threads(workspace.threads());
  StepGraph step(workspace, batch);
  const Values values = build(step);
  for (const Value value : values)
    outputs_.push_back(results_.emplace_back(make_result(value.type(), workspace)).data());
  StepGraph::Finished finished = step.finish(values);
  specialized_ = step.specialized();
  inputs_ = step.addresses();
  for (const Type& type : types_) own_bytes_.push_back({0, type.bytes()});

  const Arrangement* arrangement = workspace.arrangement();
  Graph own = arrangement != nullptr ? localize(finished, is_phased) : std::move(finished.graph);
  for (const StateUpdate& update : finished.updates) outputs_.push_back(inputs_[update.input]);
  own = workspace.compiler().unfused(std::move(own));
  if (!is_host(workspace.backend().device())) on_device_.emplace(workspace, types_.size(), finished.keys, own);
  if (on_device_ && workspace.keeps_rounded_weights())
    own = on_device_->with_rounded_weights(std::move(own), finished.updates);
  const Overlap overlap = is_phased ? arrangement->overlap(workspace.position().stage(), workspace.parts,
                                                           workspace.in_flight, phases_.links)
                                    : Overlap();
  compiled_ = workspace.compiler().compile(std::move(own), finished.updates, overlap);
  workspace.reserve_arena(overlap.bytes(compiled_.plan), compiled_);
  if (on_device_ && workspace.can_run()) on_device_->place(compiled_, finished.updates);
  count_costs();
  if (arrangement == nullptr) flops_ = cost_.flops;
  keys_ = std::move(finished.keys);
  updates_ = std::move(finished.updates);
  if (!is_phased && workspace.recorder == nullptr) {
    compiled_.graph = {};
    compiled_.plan.kernels = std::vector<PlannedKernel>();
  }
}

Graph Executable::localize(StepGraph::Finished& step, bool is_phased) {
  const Position& position = workspace_.position();
  const GlobalStep whole = workspace_.arrangement()->describe(workspace_.compiler().tidy(std::move(step.graph)),
                                                              step.updates, step.keys, is_phased);
  LocalStep local = partition(whole, position);
  flops_ = count_flops(whole.graph);
  unshared_ = local.unshared;
  phases_ = {local.links, local.times};
  for (size_t i = 0; i < types_.size(); ++i) {
    const Layout& layout = whole.inputs[i].holding.sharding[kDataAxis];
    if (!layout.is_split()) continue;
    const Interval samples = position.share(kDataAxis, layout.units);
    own_bytes_[i] = {samples.begin * (types_[i].bytes() / layout.units),
                     samples.end * (types_[i].bytes() / layout.units)};
  }
  workspace_.add_state(kTokenKey, token_type());
  step.updates.push_back({static_cast<int>(whole.outputs.size()), static_cast<int>(inputs_.size())});
  inputs_.push_back(workspace_.address_of(kTokenKey));
  step.keys.push_back(kTokenKey);
  return std::move(local.graph);
}

void Executable::count_costs() {
  const Plan& plan = compiled_.plan;
  for (int64_t step = 0; step < std::ssize(plan.kernels); ++step) {
    const KernelSpec& kernel = plan.kernels[step];
    const Cost cost = {.flops = kernel.flops,
                       .time = estimate_time(kernel.flops, kernel.traffic),
                       .traffic = is_collective(*kernel.op) ? 0 : kernel.traffic,
                       .kernels = 1,
                       .sent_bytes = count_sent_bytes(kernel, workspace_.position()),
                       .exchanges = is_collective(*kernel.op) ? 1.0 : 0};
    cost_ += cost;
    phases_.costs[std::ranges::upper_bound(plan.phase_ends, step) - plan.phase_ends.begin()] += cost;
  }
}

bool Executable::suits(const Batch& batch) const {
  return types_ == batch.types && whole_samples_ == batch.whole_samples && longest_packed_ == batch.longest_packed &&
         std::ranges::all_of(specialized_, [&](const auto& entry) {
           const auto& [array, contents] = entry;
           return std::memcmp(batch.data[array], contents.data(), contents.bytes()) == 0;
         });
}

void Executable::bind(const Batch& batch) {
  for (size_t i = 0; i < types_.size(); ++i) {
    inputs_[i] =
        static_cast<std::byte*>(batch.uploaded.empty() ? batch.data[i] : batch.uploaded[i]) + own_bytes_[i].begin;
  }
  if (on_device_) on_device_->load(inputs_);
}

void Executable::start(const Batch& batch) {
  if (workspace_.recorder != nullptr) return workspace_.recorder->note_run(*this, batch);
  bind(batch);
  const cpu::ThreadScope threads(workspace_.threads());
  on_device_ ? on_device_->run(compiled_.plan) : compiled_.plan.task.run(inputs_, outputs_, workspace_.arena());
}

void Executable::fetch(void* destination) const {
  for (size_t i = 0; i < results_.size(); ++i) {
    const int64_t bytes = results_[i].size() * size_of(results_[i].dtype());
    workspace_.backend().device().copy(Device::Lane::kCompute, destination,
                                       (on_device_ ? on_device_->outputs() : outputs_)[i], bytes);
    destination = static_cast<std::byte*>(destination) + bytes;
  }
}

const std::vector<Tensor>& Executable::run(const Batch& batch) {
  start(batch);
  for (size_t i = 0; on_device_ && i < results_.size(); ++i) {
    workspace_.backend().copy(outputs_[i], on_device_->outputs()[i], type_of(results_[i]).bytes());
  }
  workspace_.backend().finish();
  return results_;
}

void Executable::run(const Batch& batch, Phase phase, void* kept) {
  bind(batch);
  const cpu::ThreadScope threads(workspace_.threads());
  Plan& plan = compiled_.plan;
  const Interval launches = {phase > 0 ? plan.phase_ends[phase - 1] : 0, plan.phase_ends[phase]};
  on_device_ ? on_device_->run(plan, launches, kept)
             : plan.task.run(inputs_, outputs_, workspace_.arena(), launches.begin, launches.end, kept);
  workspace_.backend().finish();
}

void Executable::renew_results() {
  for (size_t i = 0; i < results_.size(); ++i) {
    outputs_[i] = (results_[i] = make_result(type_of(results_[i]), workspace_)).data();
  }
}

}  // namespace gradloom
