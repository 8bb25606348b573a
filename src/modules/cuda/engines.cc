#include "engines.h"

#include <algorithm>

#include "gpu.h"

namespace gradloom::cuda {
namespace {

bool has_fit_arithmetic(const Descriptor& configuration, const Engines::Demands& demands) {
  const Descriptor engine = configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto notes = engine.values<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !demands.allows_tensor_cores);
  });
}

int64_t number(const Descriptor& descriptor, Descriptor::Name name) {
  return descriptor.values<int64_t>(name, CUDNN_TYPE_INT64).at(0);
}

}  // namespace

Engines::Engines(const Gpu& gpu) : architecture_(gpu.architecture()) {
  const auto scope = gpu.enter();
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle));
  handle_ = gpu.context().owning(handle, cudnnDestroy);
  check_cudnn(cudnnSetStream(handle, gpu.stream(Device::Lane::kCompute)));
}

Engines::Engines(int architecture, const std::string& description)
    : architecture_(architecture),
      described_gpu_(Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                         .set_all(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                  std::span(description.c_str(), description.size() + 1))
                         .finalize()) {}

std::optional<LibraryCall> Engines::choose(const OperationGraph& graph, const Demands& demands) {
  const std::scoped_lock lock(mutex_);
  Descriptor whole(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  whole.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.operations());
  const std::string key =
      strf("{} {} {} {}", demands.allows_tensor_cores, demands.most_scratch_bytes, demands.choice, whole.contents());
  auto found = plans_.find(key);
  if (found == plans_.end()) found = plans_.emplace(key, find_plan(whole, demands)).first;
  if (!found->second) return std::nullopt;
  const Plan& plan = *found->second;
  return LibraryCall{
      [this, plan, ids = graph.argument_ids()](std::span<void* const> pointers) { run(plan, ids, pointers); },
      plan.scratch_bytes};
}

std::optional<Engines::Plan> Engines::find_plan(Descriptor& graph, const Demands& demands) const {
  if (handle_) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get());
  if (!is_supported(graph.try_finalize())) return std::nullopt;
  int passed = 0;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (described_gpu_) heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *described_gpu_);
    if (!is_supported(heuristic.try_finalize())) continue;
    const int64_t count = heuristic.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS);
    for (const Descriptor& configuration :
         heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (!has_fit_arithmetic(configuration, demands)) continue;
      const int64_t scratch_bytes = number(configuration, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
      if (scratch_bytes > demands.most_scratch_bytes || passed++ < demands.choice) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      const cudnnStatus_t status = plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).try_finalize();
      if (status == CUDNN_STATUS_SUCCESS) return Plan{plan, number(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
      // It has been compiled, and there is no GPU to load it on. After any other failure the next one takes its place.
      if (described_gpu_ && status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER) return Plan{plan, scratch_bytes};
    }
  }
  return std::nullopt;
}

void Engines::run(const Plan& plan, const Ints& ids, std::span<void* const> pointers) {
  void* scratch = plan.scratch_bytes > 0 ? pointers.back() : nullptr;  // some engines fail on any that they do not need
  const Descriptor arguments =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
          .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.first(pointers.size() - 1))
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, scratch)
          .finalize();
  const std::scoped_lock lock(mutex_);
  check_cudnn(cudnnBackendExecute(handle_.get(), plan.descriptor.get(), arguments.get()));
}

}  // namespace gradloom::cuda
