#include "api/executor/bound_model.h"

#include "base/suggest.h"

namespace gradloom {
namespace {

using Kind = onnx::Parameter::Kind;

void check_declared(const onnx::Port& port, const Tensor& buffer) {
  Type expected = {port.dtype.value_or(buffer.dtype()), port.shape.value_or(buffer.shape())};
  // A batch size that the file fixes can be followed through the graph.
  for (size_t axis = 0; axis < std::min(expected.shape.size(), buffer.shape().size()); ++axis) {
    if (axis == 0 || expected.shape[axis] == kDynamic) expected.shape[axis] = buffer.shape()[axis];
  }
  check_buffer("the input", port.name, buffer, expected);
}

// What is written must have memory of its own. The first two kinds are only read.
void check_apart(const std::vector<const Arrays*>& kinds) {
  std::vector<std::tuple<const std::byte*, const std::byte*, bool, const std::string*>> ranges;
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    for (const auto& [name, buffer] : *kinds[kind]) {
      if (buffer.size() > 0) ranges.emplace_back(buffer.data(), buffer.data() + buffer.bytes(), kind >= 2, &name);
    }
  }
  std::ranges::sort(ranges);
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto& [begin, end, is_written, name] = ranges[i];
    for (size_t j = i + 1; j < ranges.size() && std::get<0>(ranges[j]) < end; ++j) {
      require(!is_written && !std::get<2>(ranges[j]), "buffers for '{}' and '{}' overlap, and one is written", *name,
              *std::get<3>(ranges[j]));
    }
  }
}

}  // namespace

void check_buffer(const char* what, const std::string& name, const Tensor& buffer, const Type& type) {
  require(type_of(buffer) == type, "{} '{}' is {}, expected {}", what, name, type_of(buffer), type);
  require(buffer.data() != nullptr || buffer.size() == 0, "{} '{}' has no memory", what, name);
}

onnx::Model with_ports(onnx::Model model, const Arrays& inputs, const onnx::Names& outputs) {
  onnx::GraphDef& graph = model.graph;
  for (const auto& [name, buffer] : inputs) {
    if (onnx::has(onnx::names_of(graph.inputs), name)) continue;
    graph.inputs.push_back({.name = name, .dtype = buffer.dtype()});
    graph.initializers.erase(name);
    for (onnx::NodeDef& node : graph.nodes) std::ranges::replace(node.outputs, name, name + ":replaced");
  }
  graph.outputs.clear();
  for (const std::string& name : outputs) graph.outputs.push_back({.name = name});
  return model;
}

Arguments bind_arguments(const onnx::Model& model, const Binding& binding, const onnx::Names& outputs) {
  const onnx::GraphDef& graph = model.graph;
  const onnx::Names known = onnx::tensor_names(graph);
  const auto check_known = [&](const std::string& name) {
    if (!onnx::has(known, name)) throw UsageError(strf("the model has no tensor '{}'{}", name, suggest(name, known)));
  };
  for (const std::string& name : outputs) {
    check_known(name);
    require(std::ranges::count(outputs, name) == 1, "the output '{}' is asked for twice", name);
  }
  for (const auto& [name, buffer] : binding.arguments) {
    check_known(name);
    const auto port = std::ranges::find(graph.inputs, name, &onnx::Port::name);
    check_declared(port != graph.inputs.end() ? *port : onnx::Port{name}, buffer);
    if (graph.initializers.contains(name))
      check_buffer("the argument", name, buffer, type_of(graph.initializers.at(name).value));
  }

  Arguments bound = {.inputs = binding.arguments};
  std::vector<Question> questions;
  for (onnx::Parameter& parameter : onnx::find_parameters(model)) {
    const std::string& name = parameter.name;
    if (parameter.kind == Kind::kInDoubt && !binding.requests.contains(name)) {
      questions.push_back({strf("Does '{}' get a gradient? It is {}.", name, parameter.reason),
                           {name},
                           {"a request to write it", "a request for none"}});
    }
    if (parameter.kind == Kind::kInDoubt) parameter.kind = Kind::kWeight;
    const auto given = bound.inputs.extract(name);
    const Tensor& buffer = given ? given.mapped() : graph.initializers.at(name).value;
    if (parameter.kind == Kind::kWeight && !parameter.is_frozen) bound.requests[name] = GradientRequest::kWrite;
    if (parameter.kind != Kind::kConstant) {
      (parameter.kind == Kind::kWeight ? bound.weights : bound.statistics)[name] = buffer;
    } else if (given || binding.requests.contains(name)) {
      bound.inputs[name] = buffer;
    }
  }
  if (!questions.empty()) throw OpenQuestions(questions);
  for (const auto& [name, request] : binding.requests) {
    check_known(name);
    bound.requests[name] = request;
  }
  std::erase_if(bound.requests, [](const auto& entry) { return entry.second == GradientRequest::kNone; });
  for (const auto& [name, buffer] : binding.gradients) {
    require(bound.requests.contains(name), "there is a buffer for the gradient of '{}', but no request for it", name);
  }
  for (const auto& [name, request] : bound.requests) {
    const Arrays& among = bound.weights.contains(name) ? bound.weights : bound.inputs;
    require(among.contains(name), "a gradient is requested for '{}', which is no argument; bind it", name);
    const Type type = type_of(among.at(name));
    require(is_float(type.dtype), "a gradient is requested for '{}', which is {}; expected floats", name, type);
    bound.gradients[name] = binding.gradients.contains(name) ? binding.gradients.at(name) : zeros(type);
    check_buffer("the gradient of", name, bound.gradients[name], type);
  }
  check_apart({&bound.inputs, &bound.weights, &bound.statistics, &bound.gradients, &binding.outputs});
  return bound;
}

}  // namespace gradloom
