#include "ops/control.h"
#include "plan/plan.h"
#include "plan/shared_kernels.h"

namespace gradloom {
namespace {

Ints sizes_of(const Graph& graph, const ValueIds& values) {
  Ints sizes;
  for (const ValueId value : values) sizes.push_back(graph.type(value).bytes());
  return sizes;
}

bool holds(const Backend& backend, const void* condition) {
  bool value = false;
  backend.copy(&value, condition, 1);
  backend.finish();
  return value;
}

// A loop's region. The carried values are state that it updates in place, in the memory of the node's results.
struct Body {
  Body(const Graph& region, int carried, int first_output, const Backend& backend)
      : plan(make_plan(region, updates(carried, first_output), backend)),
        input_bytes(sizes_of(region, region.inputs)),
        output_bytes(sizes_of(region, region.outputs)),
        inputs(region.inputs.size()),
        outputs(region.outputs.size()) {}

  static StateUpdates updates(int carried, int first_output) {
    StateUpdates list;
    list.reserve(carried);
    for (int i = 0; i < carried; ++i) list.push_back({first_output + i, i});
    return list;
  }

  void start(const Backend& backend, std::span<void* const> arguments, std::span<void* const> carried,
             size_t first_output) {
    std::ranges::copy(arguments, inputs.begin());
    for (size_t i = 0; i < carried.size(); ++i) {
      if (carried[i] != arguments[i]) backend.copy(carried[i], arguments[i], input_bytes[i]);
      inputs[i] = outputs[first_output + i] = carried[i];
    }
  }

  Plan plan;
  Ints input_bytes;
  Ints output_bytes;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
};

PreparedKernel prepare_scan(const KernelSpec& spec, const Backend& backend) {
  const ScanLayout layout = ScanLayout::of(spec.attributes);
  const auto body = std::make_shared<Body>(*spec.regions[0], static_cast<int>(layout.carried), 0, backend);
  const Kernel kernel = [=, &backend](const Buffers& buffers) {
    body->start(backend, buffers.operands, buffers.results.first(layout.carried), 0);
    for (int64_t iteration = 0; iteration < layout.length; ++iteration) {
      const int64_t row = layout.reverse ? layout.length - 1 - iteration : iteration;
      for (int64_t i = layout.carried; i < layout.carried + layout.scanned; ++i) {
        body->inputs[i] = static_cast<std::byte*>(buffers.operands[i]) + row * body->input_bytes[i];
      }
      for (size_t i = layout.carried; i < buffers.results.size(); ++i) {
        body->outputs[i] = buffers.out<std::byte>(i) + row * body->output_bytes[i];
      }
      body->plan.task.run(body->inputs, body->outputs, buffers.scratch);
    }
  };
  return {.kernel = kernel,
          .scratch_bytes = body->plan.task.arena_bytes(),
          .launches = layout.length * body->plan.launches(),
          .waits = body->plan.waits};
}

// The condition is kept in the scratch, after the region's arena.
PreparedKernel prepare_while(const KernelSpec& spec, const Backend& backend) {
  const auto body = std::make_shared<Body>(*spec.regions[0], static_cast<int>(spec.results.size()), 1, backend);
  const Kernel kernel = [=, &backend](const Buffers& buffers) {
    body->start(backend, buffers.operands.subspan(1), buffers.results, 1);
    body->outputs[0] = static_cast<std::byte*>(buffers.scratch) + body->plan.task.arena_bytes();
    for (const void* condition = buffers.operands[0]; holds(backend, condition); condition = body->outputs[0]) {
      body->plan.task.run(body->inputs, body->outputs, buffers.scratch);
    }
  };
  PreparedKernel prepared = {.kernel = kernel, .scratch_bytes = body->plan.task.arena_bytes() + 1, .waits = true};
  // So a loop inside another can change a few rows of a large value without copying the rest.
  for (int i = 0; i < std::ssize(spec.results); ++i) prepared.in_place.push_back({i, 1 + i});
  return prepared;
}

PreparedKernel prepare_call_or_if(const KernelSpec& spec, const Backend& backend) {
  const auto tasks = std::make_shared<std::vector<Task>>();
  int64_t arena_bytes = 0;
  for (const Region& region : spec.regions) {
    tasks->push_back(make_plan(*region, {}, backend).task);
    arena_bytes = std::max(arena_bytes, tasks->back().arena_bytes());
  }
  const Kernel kernel = [tasks, is_if = spec.is(op::kIf), &backend](const Buffers& buffers) {
    Task& task = is_if && !holds(backend, buffers.operands[0]) ? tasks->back() : tasks->front();
    task.run(buffers.operands.subspan(is_if ? 1 : 0), buffers.results, buffers.scratch);
  };
  return {.kernel = kernel, .scratch_bytes = arena_bytes, .waits = true};
}

}  // namespace

PreparedKernel prepare_control_flow(const KernelSpec& spec, const Backend& backend) {
  if (spec.is(op::kScan)) return prepare_scan(spec, backend);
  if (spec.is(op::kWhile)) return prepare_while(spec, backend);
  return prepare_call_or_if(spec, backend);
}

}  // namespace gradloom
