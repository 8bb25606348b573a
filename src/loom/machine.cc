#include "loom/machine.h"

#include <cstring>
#include <set>

#include "backends/cpu/lower/backend.h"
#include "base/affordable.h"
#include "ir/text.h"
#include "loom/legality.h"
#include "ops/ops.h"

namespace gradloom::loom {
namespace {

// One number in the description asks for each of these.
constexpr int64_t kMostBytes = int64_t{1} << 40;

// What a prepared kernel keeps, in the mean over convolutional networks and transformers.
constexpr int64_t kBytesPerKernel = 4096;

Tensor room_for(const Type& type) {
  check(type.bytes() < affordable(kMostBytes), "it asks for {}, which is past the limit of 1 TiB", type);
  return uninitialized(type);
}

Tensor unplaced(const Type& type) { return {type.dtype, type.shape, nullptr}; }

// End to end, with room to align the first too.
int64_t bytes_of(const std::vector<Tensor>& tensors) {
  int64_t bytes = kAlignment;
  for (const Tensor& tensor : tensors)
    bytes = std::min(bytes + round_up(type_of(tensor).bytes(), kAlignment), kMostBytes + 1);
  return bytes;
}

void place(std::vector<Tensor>& tensors, std::byte* next) {
  for (Tensor& tensor : tensors) {
    tensor = {tensor.dtype(), tensor.shape(), {std::shared_ptr<void>(), next}};
    next += round_up(type_of(tensor).bytes(), kAlignment);
  }
}

const data::StoredArray& array_named(const std::string& name, const data::StoredArrays& arrays) {
  check(arrays.contains(name), "it has no array '{}'", name);
  return arrays.at(name);
}

Graph read_graph(const data::StoredArray& stored) {
  const Tensor text = stored.in_memory();
  Graph graph = parse_text({text.data<char>(), text.bytes()}, all_ops());
  check_lowered(graph, cpu::backend());
  return graph;
}

}  // namespace

Machine::Machine(const Description& description, const data::StoredArrays& arrays) {
  for (const Slot& slot : description.slots) {
    const auto stored = arrays.find(strf("{}{}", kStatePrefix, slot.name));
    Tensor tensor = stored != arrays.end() ? stored->second.in_memory() : room_for(slot.type);
    if (stored == arrays.end()) std::memset(tensor.data(), 0, tensor.bytes());
    check(type_of(tensor) == slot.type, "its '{}' is {}, expected {}", slot.name, type_of(tensor), slot.type);
    check(state_.emplace(slot.name, tensor).second, "it has two tensors named '{}'", slot.name);
  }
  int64_t arena_bytes = 0;
  for (const Updates& updates : description.programs) {
    const std::string name = strf("{}{}", kProgramPrefix, programs_.size());
    with_context(name,
                 [&] { programs_.push_back(load_program(read_graph(array_named(name, arrays)), updates, arrays)); });
    arena_bytes = std::max(arena_bytes, programs_.back().task.arena_bytes() + bytes_of(programs_.back().results));
  }
  int64_t batch_bytes = 0;
  for (const Entry* entry : {&description.training, &description.evaluation, &description.prediction}) {
    add_entry(*entry);
    batch_bytes = std::max(batch_bytes, bytes_of(batch_of(*entry)));
  }
  // One entry is in use at a time, and a program's results are read before the next runs.
  memory_ = room_for({DType::kU8, {round_up(arena_bytes, kAlignment) + batch_bytes}});
  for (auto& [entry, batch] : batches_) place(batch, memory_.data() + round_up(arena_bytes, kAlignment));
  for (Program& program : programs_) {
    place(program.results, memory_.data() + round_up(program.task.arena_bytes(), kAlignment));
    for (size_t i = 0; i < program.results.size(); ++i) program.outputs[i] = program.results[i].data();
  }
}

Machine::Program Machine::load_program(const Graph& graph, const Updates& updates, const data::StoredArrays& arrays) {
  Program program;
  std::set<std::string_view> names;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = graph.input_names[i];
    const Type& type = graph.type(graph.inputs[i]);
    check(names.insert(name).second, "it has two inputs named '{}'", name);
    if (name.starts_with(kBatchPrefix)) {
      program.reads[name.substr(kBatchPrefix.size())] = {i, type};
      program.inputs.emplace_back();
      continue;
    }
    const bool is_state = name.starts_with(kStatePrefix);
    if (!is_state && !constants_.contains(name)) constants_[name] = array_named(name, arrays).in_memory();
    Tensor& tensor = is_state ? state_[name.substr(kStatePrefix.size())] : constants_[name];
    check(type_of(tensor) == type, "its '{}' is {}, expected {}", name, type_of(tensor), type);
    program.inputs.push_back(tensor.data());
  }
  const int64_t results = std::ssize(graph.outputs) - std::ssize(updates);
  check(results >= 0 && std::set(updates.begin(), updates.end()).size() == updates.size(),
        "its updates do not fit its outputs");
  for (const Type& type : graph.types(sublist(graph.outputs, 0, results))) {
    program.outputs.push_back(program.results.emplace_back(unplaced(type)).data());
  }
  StateUpdates pairs;
  for (const int64_t input : updates) {
    const size_t output = program.outputs.size();
    check(input >= 0 && input < std::ssize(graph.inputs) && graph.input_names[input].starts_with(kStatePrefix) &&
              graph.type(graph.inputs[input]) == graph.type(graph.outputs[output]),
          "its output {} cannot replace its input {}", output, input);
    pairs.push_back({static_cast<int>(output), static_cast<int>(input)});
    program.outputs.push_back(program.inputs[input]);
  }
  program.task = make_plan(graph, pairs, cpu::backend()).task;
  return program;
}

void Machine::add_entry(const Entry& entry) {
  int64_t most = 0;
  for (const Routine& routine : entry.routines) {
    check(routine.samples > 0 && routine.samples <= affordable(kMostBytes) && !routine.calls.empty(),
          "a routine is empty, or too large");
    most = std::max(most, routine.samples);
    for (const Call& call : routine.calls) {
      check(call.program >= 0 && call.program < std::ssize(programs_), "it has no program {}", call.program);
      check(call.first_sample >= 0 && call.first_sample < routine.samples, "a call begins outside its batch");
      for (const auto& [name, read] : programs_[call.program].reads) {
        const auto port = std::ranges::find(entry.ports, name, &Port::name);
        const int64_t rows = read.second.rank() > 0 ? read.second.shape[0] : 0;
        check(port != entry.ports.end() && read.second == port->type_for(rows) &&
                  (!port->has_samples() || rows <= routine.samples - call.first_sample),
              "program {} reads '{}' as {}, which its batch does not hold", call.program, name, read.second);
      }
      for (const auto& [name, value] : call.fills) {
        check(state_.contains(name) && (value == 0 || type_of(state_[name]) == Type{DType::kI64, {}}),
              "it cannot set '{}'", name);
      }
    }
  }
  std::vector<Tensor>& batch = batches_[&entry];
  for (const Port& port : entry.ports) {
    check(port.sample_axis <= port.type.rank(), "'{}' has no axis {}", port.name, port.sample_axis);
    batch.push_back(unplaced(port.type_for(most)));
  }
}

int64_t Machine::bytes() const {
  int64_t sum = tensor_bytes();
  for (const Program& program : programs_) sum += program.task.size() * kBytesPerKernel;
  return sum;
}

int64_t Machine::tensor_bytes() const {
  size_t sum = memory_.bytes();
  for (const Arrays* arrays : {&state_, &constants_}) {
    for (const auto& [name, tensor] : *arrays) sum += tensor.bytes();
  }
  return static_cast<int64_t>(sum);
}

const std::vector<Tensor>& Machine::run(const Entry& entry, const Call& call) {
  Program& program = programs_[call.program];
  for (const auto& [name, value] : call.fills) {
    Tensor& slot = state_.at(name);
    value == 0 ? std::memset(slot.data(), 0, slot.bytes()) : std::memcpy(slot.data(), &value, sizeof value);
  }
  for (const auto& [name, read] : program.reads) {
    const auto port = std::ranges::find(entry.ports, name, &Port::name);
    program.inputs[read.first] = batch_of(entry)[port - entry.ports.begin()].data() +
                                 (port->has_samples() ? call.first_sample * port->type.bytes() : 0);
  }
  program.task.run(program.inputs, program.outputs, memory_.data());
  return program.results;
}

}  // namespace gradloom::loom
