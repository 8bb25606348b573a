#include "program/device_run.h"

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/match.h"
#include "ranks/rank.h"

namespace gradloom {

DeviceRun::DeviceRun(Workspace& workspace, size_t arrays, const std::vector<StateKey>& keys, const Graph& step)
    : workspace_(workspace), state_(workspace.device_state()), copies_(arrays) {
  for (size_t i = 0; i < arrays; ++i) array_bytes_.push_back(step.type(step.inputs[i]).bytes());
  for (const StateKey& key : keys) copies_.push_back(&state_.copy_of(key, workspace.declared().at(key).dtype()));
}

Graph DeviceRun::with_rounded_weights(Graph step, StateUpdates& updates) {
  Builder builder;
  const Values inputs = builder.inputs_like(step);
  std::map<std::pair<int, DType>, std::pair<int, Value>> rounded;  // by the weight's input: its own input
  const auto input_for = [&](int weight, DType dtype) {
    if (!rounded.contains({weight, dtype})) {
      rounded[{weight, dtype}] = {copies_.size(), builder.input({dtype, inputs[weight].shape()})};
      copies_.push_back(&state_.copy_of(copies_[weight]->entry->key, dtype));
    }
    return rounded[{weight, dtype}];
  };
  Values outputs = replay(builder, step, inputs, [&](Builder& /*builder*/, const Node& node, const Values& operands) {
    const Type& type = step.type(node.results[0]);
    const bool rounds =
        node.is(elementwise_op(ScalarOp::kConvert)) && is_half(type.dtype) && operands[0].dtype() == DType::kF32;
    // The first values are the inputs.
    const ValueId source = rounds ? before_reshapes(operands[0]).id() : 0;
    const bool is_state = rounds && source >= std::ssize(array_bytes_) && source < std::ssize(inputs);
    return is_state ? Values{reshape(input_for(source, type.dtype).second, type.shape)} : builder.copy(node, operands);
  });
  for (const auto [output, input] : StateUpdates(updates)) {
    const Node* maker = outputs[output].producer();
    const Builder::Scope scope(builder, maker != nullptr ? maker->origin : Origin());
    for (const DType dtype : state_.rounded_types(copies_[input]->entry->key)) {
      updates.push_back({static_cast<int>(outputs.size()), input_for(input, dtype).first});
      outputs.push_back(convert(outputs[output], dtype));
    }
  }
  return rounded.empty() ? std::move(step) : remove_dead_nodes(builder.finish(outputs));
}

void* DeviceRun::add_place(const Type& type) {
  return memory_.emplace_back(workspace_.backend().device().allocate(type.bytes(), Device::Memory::kPrivate)).get();
}

void DeviceRun::place(const Compiled& compiled, const StateUpdates& updates) {
  const Graph& graph = compiled.graph;
  Flags is_used = look_up(live_values(graph), graph.inputs);
  for (const StateUpdate& update : updates) is_used[update.input] = true;
  for (size_t i = 0; i < copies_.size(); ++i) {
    if (copies_[i] != nullptr && is_used[i]) used_.push_back(copies_[i]);
    inputs_.push_back(copies_[i] == nullptr ? add_place(graph.type(graph.inputs[i]))
                      : is_used[i]          ? state_.address_of(*copies_[i])
                                            : nullptr);
  }
  outputs_.resize(graph.outputs.size());
  for (const auto [output, input] : updates) {
    outputs_[output] = inputs_[input];
    written_.push_back(copies_[input]);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i] == nullptr) outputs_[i] = add_place(graph.type(graph.outputs[i]));
  }
}

void DeviceRun::load(std::span<void* const> arrays) {
  for (size_t i = 0; i < array_bytes_.size(); ++i) workspace_.backend().copy(inputs_[i], arrays[i], array_bytes_[i]);
  state_.prepare_to_read(used_);
  // It is the hosts that name a rank that stays away, before any kernel is left waiting for it.
  if (Rank* rank = workspace_.rank()) rank->meet_stage();
  state_.note_written(written_);
}

void DeviceRun::run(Plan& plan) {
  const auto launch = [&] { plan.task.run(inputs_, outputs_, workspace_.arena()); };
  // The first run is not captured, since libraries load their kernels then.
  const bool is_repeat = std::exchange(captured_arena_, workspace_.arena()) == workspace_.arena();
  if (!is_repeat) captured_ = nullptr;
  if (is_repeat && !plan.waits && !captured_) captured_ = workspace_.backend().device().capture(launch);
  captured_ ? captured_() : launch();
}

void DeviceRun::run(Plan& plan, Interval launches, void* kept) {
  plan.task.run(inputs_, outputs_, workspace_.arena(), launches.begin, launches.end, kept);
}

}  // namespace gradloom
