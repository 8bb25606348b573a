#include "save/step_writer.h"

#include "ir/rewrite.h"
#include "ir/text.h"
#include "ops/host.h"
#include "ops/ops.h"
#include "store/checksum.h"

namespace gradloom {
namespace {

// A larger constant is an array of the file, which programs share, and is not spelled out in their text.
constexpr int64_t kMostSpelledElements = 16;

void refuse_host_ops(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const HostOp* host = HostOp::of(*node.op))
      fail("the custom operator '{}' cannot be saved, since its code is not in the model", host->definition().name);
    for (const Region& region : node.regions) refuse_host_ops(*region);
  }
}

// No message names a node within a fused kernel. Without those names most regions are alike, and are read only once.
Values copy_plainly(Builder& builder, const Node& node, const Values& operands) {
  Regions regions;
  for (const Region& region : node.regions) {
    Builder inner;
    const auto copy = [&](Builder& /*inner*/, const Node& own, const Values& arguments) {
      const Builder::Scope scope(inner, node.is(op::kFused) ? Origin() : own.origin);
      return copy_plainly(inner, own, arguments);
    };
    regions.push_back(
        make_region(inner.finish(replay(inner, *region, inner.inputs(region->types(region->inputs)), copy))));
  }
  return builder.add_multiple(*node.op, operands, node.attributes, regions);
}

bool is_zeros(const Tensor& tensor) {
  return std::all_of(tensor.data(), tensor.data() + tensor.bytes(), [](std::byte byte) { return byte == std::byte{}; });
}

}  // namespace

loom::Routine StepWriter::record(const std::vector<loom::Port>& ports, int64_t samples,
                                 const std::function<void()>& work) {
  ports_ = &ports;
  routine_ = {samples};
  changed_.clear();
  work();
  return routine_;
}

std::string StepWriter::add_constant(const Tensor& value) {
  const std::string sum = data::Checksum().add(value).hex();
  for (auto [known, end] = constants_.equal_range(sum); known != end; ++known) {
    if (identical(arrays_.at(known->second), value)) return known->second;
  }
  const std::string name = strf("{}{}", loom::kConstantPrefix, constants_.size());
  arrays_[name] = value;
  return constants_.emplace(sum, name)->second;
}

Graph StepWriter::with_named_inputs(const Executable& executable) {
  const Graph& graph = executable.compiled().graph;
  const size_t arrays = graph.inputs.size() - executable.keys().size();
  Builder builder;
  Values inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    inputs.push_back(builder.input(graph.type(graph.inputs[i]),
                                   i < arrays
                                       ? strf("{}{}", loom::kBatchPrefix, (*ports_)[i].name)
                                       : strf("{}{}", loom::kStatePrefix, executable.keys()[i - arrays].name())));
  }
  std::map<std::string, Value> constants;
  return builder.finish(
      replay(builder, graph, inputs, [&](Builder& /*builder*/, const Node& node, const Values& operands) {
        const Type& type = graph.type(node.results[0]);
        if (!node.is(op::kConstant) || type.size() <= kMostSpelledElements)
          return copy_plainly(builder, node, operands);
        const std::string name = add_constant(node.attributes[attr::kValue]);
        if (!constants[name]) constants[name] = builder.input(type, name);
        return Values{constants[name]};
      }));
}

void StepWriter::note_run(const Executable& executable, const Batch& batch) {
  for (const auto& [array, contents] : executable.specialized()) {
    fail(
        "a shape depends on what the array '{}' holds, so the step cannot be saved; make that array a constant of the "
        "model",
        (*ports_)[array].name);
  }
  refuse_host_ops(executable.compiled().graph);
  const auto [known, is_new] = numbers_.emplace(to_text(with_named_inputs(executable)), std::ssize(programs_));
  if (is_new) {
    const std::string& text = known->first;
    arrays_[strf("{}{}", loom::kProgramPrefix, known->second)] =
        Tensor::of({std::ssize(text)}, std::vector<std::uint8_t>(text.begin(), text.end()));
    programs_.emplace_back();
    for (const StateUpdate& update : executable.updates()) programs_.back().push_back(update.input);
  }
  loom::Call call = {known->second, batch.first_sample};
  // Each is a count that has been set, or a sum that has been cleared.
  for (const StateKey& key : std::exchange(changed_, {})) {
    const Tensor& tensor = workspace_.read(key);
    if (!key.outlasts_batch()) call.fills[key.name()] = is_zeros(tensor) ? 0 : to_ints(tensor)[0];
  }
  routine_.calls.push_back(std::move(call));
}

data::Safetensors StepWriter::finish(const Network& network, loom::Description description) && {
  description.programs = std::move(programs_);
  for (const auto& [key, tensor] : workspace_.read_state()) {
    const auto weight = std::ranges::find(network.weights(), key, &Weight::key);
    const bool is_weight = weight != network.weights().end();
    description.slots.push_back({.name = key.name(),
                                 .type = type_of(tensor),
                                 .is_saved = is_weight ? can_change(*weight) : key.outlasts_batch(),
                                 .is_of_batch = !key.outlasts_batch(),
                                 .is_statistic = is_weight && weight->kind == Weight::Kind::kStatistic});
    if (key.outlasts_batch() && !is_zeros(tensor)) arrays_[strf("{}{}", loom::kStatePrefix, key.name())] = tensor;
  }
  return {std::move(arrays_), {{loom::kDescriptionKey, to_json(description)}}};
}

}  // namespace gradloom
