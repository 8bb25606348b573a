#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace gradloom::python {
namespace {

using namespace nb::literals;
using Strings = std::vector<std::string>;
using Requests = std::map<std::string, std::string>;

Executor::Mode mode_of(bool is_training) {
  return is_training ? Executor::Mode::kTraining : Executor::Mode::kInference;
}

Binding binding_of(nb::handle arguments, const Requests& requests, nb::handle gradients) {
  using enum GradientRequest;
  static const std::map<std::string, GradientRequest> kinds = {{"none", kNone}, {"write", kWrite}, {"add", kAdd}};
  Binding binding = {.arguments = arrays_of(arguments, Access::kWrite),
                     .gradients = arrays_of(gradients, Access::kWrite)};
  for (const auto& [name, request] : requests) {
    if (!kinds.contains(request))
      throw UsageError("there is no gradient request '" + request + "'; expected none, write or add");
    binding.requests[name] = kinds.at(request);
  }
  return binding;
}

void create(Executor* self, nb::handle source, nb::handle arguments, const Requests& requests, nb::handle gradients,
            const Strings& outputs, const nb::kwargs& keywords) {
  Model model = own_model(source);
  const Binding binding = binding_of(arguments, requests, gradients);
  ExecutorOptions options = request_of(keywords, kExecutorCall).executor_options();
  options.outputs = outputs;
  released([&] { new (self) Executor(std::move(model), binding, options); });
}

}  // namespace

void add_executor(nb::module_& m) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Executor> executor(m, "Executor", nb::dynamic_attr());
  executor
      .def("__init__", create, "model"_a, "arguments"_a, "requests"_a = Requests(), "gradients"_a = nb::dict(),
           "outputs"_a = Strings(), "options"_a)
      .def(
          "rebind",
          [](const Executor& self, nb::handle arguments, const Requests& requests, nb::handle gradients) {
            const Binding binding = binding_of(arguments, requests, gradients);
            return released([&] { return self.rebind(binding); });
          },
          "arguments"_a, "requests"_a = Requests(), "gradients"_a = nb::dict())
      .def(
          "forward",
          [](Executor& self, bool training) {
            return to_numpy(released([&] { return self.forward(mode_of(training)); }));
          },
          "training"_a = false)
      .def(
          "partial_forward", [](Executor& self, bool training) { return self.partial_forward(mode_of(training)); },
          "training"_a = false, Released())
      .def(
          "backward",
          [](Executor& self, nb::handle heads) {
            const Arrays arrays = arrays_of(heads);
            return to_numpy(released([&] { return self.backward(arrays); }));
          },
          "head_gradients"_a = nb::dict())
      .def(
          "set_monitor",
          [](Executor& self, const Strings& patterns, const nb::callable& monitor) {
            self.set_monitor(patterns, [monitor = nb::handle(monitor)](const std::string& name, const Tensor& value) {
              const nb::gil_scoped_acquire acquire;
              monitor(name, to_numpy(value.clone()));
            });
            // Held where the garbage collector sees it, since it may refer to the executor.
            nb::setattr(nb::find(self), "_monitor", monitor);
          },
          "patterns"_a, "monitor"_a)
      .def(
          "plan", [](Executor& self, bool training) { return self.plan(mode_of(training)); }, "training"_a = true,
          Released())
      .def("model", &Executor::model, Released());
  for (const auto& [name, buffers] : {std::pair("arguments", &Executor::arguments),
                                      {"auxiliary", &Executor::auxiliary},
                                      {"gradients", &Executor::gradients},
                                      {"outputs", &Executor::outputs}}) {
    executor.def_prop_ro(name, [buffers](const Executor& self) { return to_numpy((self.*buffers)()); });
  }
}

}  // namespace gradloom::python
