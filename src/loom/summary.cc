#include "loom/summary.h"

#include <nlohmann/json.hpp>

namespace gradloom::loom {

std::string summary_of(const Runner& runner) {
  using nlohmann::json;
  const Description& description = runner.description();
  const auto array_of = [](const std::string& name, DType dtype, const Shape& shape) {
    return json{{"name", name}, {"dtype", to_string(dtype)}, {"shape", shape}};
  };
  const auto port_of = [&](const Port& port) {
    return array_of(port.name, port.type.dtype, port.has_samples() ? shape_for(port, kDynamic) : port.type.shape);
  };
  json summary = {{"memory", runner.machine().bytes()},
                  {"tensor_memory", runner.machine().tensor_bytes()},
                  {"data", json::parse(description.recipe, nullptr, false)}};
  if (summary["data"].is_discarded()) summary["data"] = json::object();
  for (const char* list : {"inputs", "outputs", "weights"}) summary[list] = json::array();
  for (const Port& port : description.training.ports) summary["inputs"].push_back(port_of(port));
  for (const Output& output : description.prediction.routines.empty() ? std::vector<Output>() : description.outputs)
    summary["outputs"].push_back(port_of(output.port));
  for (const Runner::Weight& weight : runner.weights())
    summary["weights"].push_back(array_of(weight.name, weight.tensor.dtype(), weight.tensor.shape()));
  for (const Routine& routine : description.training.routines) summary["batch_sizes"].push_back(routine.samples);
  return summary.dump();
}

}  // namespace gradloom::loom
