#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

struct gradloom_executor {  // NOLINT(readability-identifier-naming)
  Executor executor;
  std::string plan;
};

namespace {

Executor::Mode mode_of(bool is_training) {
  return is_training ? Executor::Mode::kTraining : Executor::Mode::kInference;
}
Arrays arrays_of(const gradloom_arrays* arrays) { return arrays != nullptr ? arrays->arrays : Arrays(); }

Binding binding_of(const gradloom_binding* binding) {
  const gradloom_binding& theirs = initialized(given(binding, "binding"));
  Binding ours = {.arguments = arrays_of(theirs.arguments),
                  .gradients = arrays_of(theirs.gradients),
                  .outputs = arrays_of(theirs.outputs)};
  using enum GradientRequest;
  for (const auto& [names, request] : {std::pair(theirs.none, kNone), {theirs.write, kWrite}, {theirs.add, kAdd}}) {
    for (const std::string& name : list_of(names)) {
      if (!ours.requests.emplace(name, request).second) throw UsageError("'" + name + "' has two gradient requests");
    }
  }
  return ours;
}

}  // namespace

gradloom_error* gradloom_executor_new(const gradloom_model* model, const gradloom_binding* binding,
                                      const char* const* outputs, const gradloom_options* options,
                                      gradloom_executor** executor) {
  return produce(executor, [&] {
    ExecutorOptions ours = request_of(options, kExecutorCall).executor_options();
    ours.outputs = list_of(outputs);
    return Executor(given(model, "model").model.clone(), binding_of(binding), ours);
  });
}

gradloom_error* gradloom_executor_rebind(const gradloom_executor* executor, const gradloom_binding* binding,
                                         gradloom_executor** other) {
  return produce(other, [&] { return given(executor, "executor").executor.rebind(binding_of(binding)); });
}

void gradloom_executor_free(gradloom_executor* executor) { delete executor; }

gradloom_error* gradloom_executor_forward(gradloom_executor* executor, bool is_training) {
  return guarded([&] { given(executor, "executor").executor.forward(mode_of(is_training)); });
}

gradloom_error* gradloom_executor_partial_forward(gradloom_executor* executor, bool is_training,
                                                  int64_t* kernels_left) {
  return guarded([&] {
    int64_t& place = given(kernels_left, "kernels_left");
    place = given(executor, "executor").executor.partial_forward(mode_of(is_training));
  });
}

gradloom_error* gradloom_executor_backward(gradloom_executor* executor, const gradloom_arrays* head_gradients) {
  return guarded([&] { given(executor, "executor").executor.backward(arrays_of(head_gradients)); });
}

gradloom_error* gradloom_executor_set_monitor(gradloom_executor* executor, const char* const* patterns,
                                              void (*monitor)(void* context, const gradloom_array* value),
                                              void* context) {
  return guarded([&] {
    const Executor::Monitor show = [=](const std::string& name, const Tensor& value) {
      const gradloom_array view = view_of(name, value);
      monitor(context, &view);
    };
    given(executor, "executor").executor.set_monitor(list_of(patterns), monitor != nullptr ? show : nullptr);
  });
}

gradloom_error* gradloom_executor_plan(gradloom_executor* executor, bool is_training, const char** text) {
  return guarded([&] {
    const char*& place = given(text, "text");
    gradloom_executor& own = given(executor, "executor");
    place = (own.plan = own.executor.plan(mode_of(is_training))).c_str();
  });
}

gradloom_error* gradloom_executor_buffers(const gradloom_executor* executor, int32_t kind, gradloom_arrays** buffers) {
  return produce(buffers, [&] {
    const Executor& own = given(executor, "executor").executor;
    switch (kind) {
      case GRADLOOM_ARGUMENTS: return own.arguments();
      case GRADLOOM_AUXILIARY: return own.auxiliary();
      case GRADLOOM_GRADIENTS: return own.gradients();
      case GRADLOOM_OUTPUTS: return own.outputs();
      default: throw UsageError("there is no kind of buffer " + std::to_string(kind));
    }
  });
}

gradloom_error* gradloom_executor_model(const gradloom_executor* executor, gradloom_model** model) {
  return produce(model, [&] { return given(executor, "executor").executor.model(); });
}
