#include "api/executor/two_passes.h"

#include "autodiff/tape.h"
#include "backends/cpu/kernels/parallel.h"
#include "ops/ops.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

StateKey gradient_key(const std::string& name) { return {StateKey::Kind::kGradientSum, name}; }

// Gives the next value of each requested gradient's buffer, in order of name.
Values add_gradients(StepGraph& step, const Forward& forward, const Tape& tape, const Values& heads,
                     const Arguments& arguments, const NamedValues& buffers) {
  const Builder::Scope scope(step.builder(), {.role = Role::kBackward});
  Values cotangents = heads;
  cotangents.resize(forward.graph.outputs.size());
  const Values gradients = tape.backward(cotangents);
  Values next;
  for (const auto& [name, request] : arguments.requests) {
    const auto position = static_cast<size_t>(std::ranges::find(forward.names, name) - forward.names.begin());
    const Value buffer = buffers.at(name);
    const Value gradient =
        position < gradients.size() && gradients[position] ? gradients[position] : zeros_like(buffer);
    const Builder::Scope own(step.builder(), {.role = Role::kOptimize, .source = name});
    next.push_back(request == GradientRequest::kAdd ? buffer + gradient : gradient);
  }
  return next;
}

std::string list_kernels(const char* title, const Compiled& compiled) {
  std::string text = strf("{}: {} kernels, in an arena of {} bytes\n", title, compiled.plan.kernels.size(),
                          compiled.plan.task.arena_bytes());
  for (const KernelSpec& kernel : compiled.plan.kernels) {
    text += strf("  {}  {:<16} {:<24} {}\n", Placement::device_of(kernel.origin), kernel.op->name, kernel.origin.source,
                 join(kernel.results));
  }
  return text;
}

}  // namespace

TwoPasses::TwoPasses(const Request& request) : placement_(request.options) {
  const auto& [model, arguments, options, watched, mode, count] = request;
  const bool is_training = mode == Executor::Mode::kTraining;
  Workspace workspace(options.run, placement_, nullptr, Workspace::Purpose::kPlanning);
  threads_ = workspace.threads();
  const cpu::ThreadScope threads(threads_);
  Tuning tuning = {.keep_merged = true,
                   .batch_norm = options.batch_norm.value_or(LayerMode::kTraining),
                   .dropout = options.dropout.value_or(LayerMode::kTraining)};
  for (const onnx::Parameter& parameter : onnx::find_parameters(model)) {
    if (parameter.kind == Weight::Kind::kInDoubt)
      tuning.unfreeze.push_back(parameter.name);  // the binding has answered
  }
  const Network network(with_ports(model, arguments.inputs, chain(options.outputs, watched)), {}, tuning,
                        arguments.inputs, options.run, workspace,
                        {.takes_arrays_whole = true,
                         .lists_questions = true,
                         .is_batch_norm_given = options.batch_norm.has_value(),
                         .is_dropout_given = options.dropout.has_value()});

  State& state = workspace.state();
  state[kStep] = count;
  for (const Arrays* part : {&arguments.weights, &arguments.statistics}) {
    for (const auto& [name, buffer] : *part) state[Weight{{name}}.key()] = buffer;
  }
  Batch batch;
  std::vector<Tensor> inputs;
  for (const onnx::Port& port : network.ports()) {
    require(arguments.inputs.contains(port.name), "the input '{}' is not bound", port.name);
    batch.types.push_back(type_of(inputs.emplace_back(arguments.inputs.at(port.name))));
    batch.data.push_back(inputs.back().data());
  }

  StepGraph step(workspace, batch);
  Forward forward = network.build(step, is_training ? network.training_forms() : Forms::inference(),
                                  step.read(kStep, type_of(count)));
  forward.graph = placement_.place_nodes(forward.graph);
  for (const std::string& name : forward.specialized) {
    if (arguments.inputs.contains(name))
      specialized_.emplace_back(arguments.inputs.at(name), arguments.inputs.at(name).clone());
  }
  types_ = forward.graph.types(sublist(forward.graph.outputs, 0, std::ssize(options.outputs) + std::ssize(watched)));

  Flags varies;
  for (const std::string& name : forward.names) varies.push_back(is_training && arguments.requests.contains(name));
  Flags seeded(options.outputs.size(), true);
  seeded.resize(forward.graph.outputs.size());
  const Tape tape(step.builder(), forward.graph, forward.arguments, varies, seeded);
  Values results = sublist(tape.outputs(), 0, std::ssize(types_));
  StateUpdates statistics;
  for (const auto& [key, output] : forward.statistics) {
    statistics.push_back({static_cast<int>(results.size()), step.position_of(key)});
    results.push_back(tape.outputs()[output]);
    statistics_.push_back(state.at(key).data());
  }
  const int64_t forward_inputs = std::ssize(step.addresses());
  const int64_t forward_results = std::ssize(results);

  NamedValues buffers;
  StateUpdates sums;
  for (const auto& [name, buffer] : is_training ? arguments.gradients : Arrays()) {
    gradients_.push_back((state[gradient_key(name)] = buffer).data());
    buffers[name] = step.read(gradient_key(name), type_of(buffer));
    sums.push_back({static_cast<int>(sums.size()), step.position_of(gradient_key(name))});
  }
  bound_ = step.addresses();
  const Values heads = step.builder().inputs(sublist(types_, 0, std::ssize(options.outputs)));
  if (is_training) results = chain(results, add_gradients(step, forward, tape, heads, arguments, buffers));

  Compiler& compiler = workspace.compiler();
  ForwardAndBackward passes =
      split_forward_and_backward(compiler.lower(step.builder().finish(results)), forward_inputs, forward_results);
  for (const Type& type : passes.forward.types(sublist(passes.forward.outputs, forward_results))) {
    saved_offsets_.push_back(saved_offsets_.back() + round_up(type.bytes(), kAlignment));
  }
  forward_ = compiler.plan(placement_.join_groups(std::move(passes.forward)), statistics);
  backward_ = compiler.plan(placement_.join_groups(std::move(passes.backward)), sums);
}

bool TwoPasses::is_current() const {
  return std::ranges::all_of(specialized_, [](const auto& entry) { return identical(entry.first, entry.second); });
}

int64_t TwoPasses::pool_bytes() const {
  return saved_offsets_.back() + std::max(forward_.plan.task.arena_bytes(), backward_.plan.task.arena_bytes());
}

void* TwoPasses::add_saved(void* pool, std::vector<void*>& addresses) const {
  for (const int64_t offset : saved_offsets_) addresses.push_back(static_cast<std::byte*>(pool) + offset);
  return addresses.back();
}

void TwoPasses::forward(std::span<Tensor> results, void* pool, int64_t begin, int64_t end) {
  std::vector<void*> outputs;
  for (Tensor& result : results) outputs.push_back(result.data());
  outputs = chain(std::move(outputs), statistics_);
  void* arena = add_saved(pool, outputs);
  const cpu::ThreadScope threads(threads_);
  forward_.plan.task.run(bound_, outputs, arena, begin, end);
}

void TwoPasses::backward(std::span<Tensor> heads, void* pool) {
  std::vector<void*> inputs = bound_;
  for (Tensor& head : heads) inputs.push_back(head.data());
  void* arena = add_saved(pool, inputs);
  const cpu::ThreadScope threads(threads_);
  backward_.plan.task.run(inputs, gradients_, arena);
}

std::string TwoPasses::describe() const {
  std::string forward = list_kernels("forward", forward_);
  if (gradients_.empty()) return forward;
  return strf("{}saved: {} tensors, in {} bytes\n{}", forward, saved_offsets_.size() - 1, saved_offsets_.back(),
              list_kernels("backward", backward_));
}

}  // namespace gradloom
