#include "api/builder/draft.h"

#include "onnx/emit/emit.h"
#include "onnx/evidence/record.h"
#include "onnx/import/custom.h"
#include "ops/constant.h"

namespace gradloom {
namespace {

constexpr std::array<int64_t, 2> kProbeSizes = {2, 3};
constexpr const char* kFunctionDomain = "local";

}  // namespace

ModelDraft::ModelDraft(std::uint64_t seed) : seed_(seed), model_{.opsets = {{"", onnx::kEmittedOpset}}} {}

ModelDraft& ModelDraft::of(const Symbol& symbol) {
  require(symbol.draft_ != nullptr, "a symbol is empty");
  return *symbol.draft_;
}

const ModelDraft::ProbeValues& ModelDraft::values_of(const Symbol& symbol) const {
  require(&of(symbol) == this, "'{}' belongs to another builder", symbol.name());
  require(values_.contains(symbol.name()), "'{}' was made inside a body, and cannot be read outside it", symbol.name());
  return values_.at(symbol.name());
}

std::vector<ModelDraft::Probes> ModelDraft::probes(const Symbols& symbols) const {
  std::vector<Probes> types;
  for (const Symbol& symbol : symbols) types.push_back({values_of(symbol)[0].type(), values_of(symbol)[1].type()});
  return types;
}

Symbol ModelDraft::symbol(const std::string& name) {
  require(values_.contains(name), "'{}' was made inside a body, and cannot be read outside it", name);
  const auto& [first, second] = values_.at(name);
  Symbol made;
  made.draft_ = shared_from_this();
  made.name_ = name;
  made.type_ = first.type();
  for (int64_t axis = 0; axis < first.rank(); ++axis) {
    if (axis >= second.rank() || second.dim(axis) != first.dim(axis)) made.type_.shape[axis] = kDynamic;
  }
  return made;
}

// Runtimes take axes of one name to be as long as each other.
onnx::Port ModelDraft::port_of(const std::string& name, const Symbol& symbol) const {
  const auto& [first, second] = values_of(symbol);
  onnx::Port port = {name, symbol.type().dtype, symbol.type().shape, onnx::Names(symbol.type().shape.size())};
  const bool is_batched =
      first.rank() > 0 && second.rank() > 0 && std::array{first.dim(0), second.dim(0)} == kProbeSizes;
  if (is_batched) port.axis_names[0] = "batch";
  return port;
}

Symbol ModelDraft::declare(const std::string& name, const Probes& types) {
  values_[name] = {probes_[0].input(types[0], name), probes_[1].input(types[1], name)};
  return symbol(name);
}

// A user's name has no colon, so the two kinds never meet.
std::string ModelDraft::fresh_name(const std::string& stem) { return strf("{}:{}", stem, ++count_); }

void ModelDraft::check_new(const std::string& name) const {
  require(!name.empty() && name.find(':') == std::string::npos, "the name '{}' is empty, or has a colon", name);
  require(!values_.contains(name), "the name '{}' is taken", name);
}

Symbol ModelDraft::input(const std::string& name, const Type& type) {
  check_new(name);
  Probes types = {type, type};
  for (size_t i = 0; i < types.size(); ++i) std::ranges::replace(types[i].shape, kDynamic, kProbeSizes[i]);
  Symbol made = declare(name, types);
  model_.graph.inputs.push_back(port_of(name, made));
  return made;
}

Symbol ModelDraft::constant(Tensor value) {
  return add({.op_type = "Constant", .attributes = {{"value", std::move(value)}}}, {}, 1)[0];
}

Symbol ModelDraft::parameter(const std::string& name, const Type& type, const std::function<Tensor()>& make) {
  auto& initializers = model_.graph.initializers;
  if (initializers.contains(name)) {
    const Type known = type_of(initializers.at(name).value);
    require(known == type, "the parameter '{}' is {}, but is now asked for as {}", name, known, type);
    return symbol(name);
  }
  check_new(name);
  require(is_float(type.dtype), "the parameter '{}' is {}; expected floats", name, type);
  onnx::Initializer initializer = {make(), metadata_};
  initializer.metadata[onnx::kParameterKey] = "1";
  initializers[name] = std::move(initializer);
  return declare(name, {type, type});
}

Symbols ModelDraft::add(onnx::NodeDef node, const Symbols& inputs, size_t outputs) {
  for (const Symbol& input : inputs) {
    if (input.draft_) values_of(input);
    node.inputs.push_back(input.name());
  }
  require(outputs > 0, "{} must have an output", node.op_type);
  for (size_t i = 0; i < outputs; ++i) node.outputs.push_back(fresh_name(node.op_type));
  node.name = node.outputs[0];
  node.metadata = metadata_;

  onnx::Model alone = {.opsets = model_.opsets,
                       .graph = {.nodes = {node}},
                       .functions = model_.functions,
                       .custom_operators = model_.custom_operators};
  alone.opsets.emplace(node.domain, node.domain == "ai.onnx.ml" ? 3 : 1);
  std::array<Values, 2> results;
  for (size_t i = 0; i < results.size(); ++i) {
    onnx::ImportRequest request = {.outputs = node.outputs, .key = scalar(probes_[i], DType::kU64, 0)};
    request.specialize = [](Value /*input*/) -> Tensor { fail("a shape may not depend on the contents of an input"); };
    for (const std::string& name : node.reads()) {
      if (values_.contains(name)) request.values[name] = values_.at(name)[i];
    }
    try {
      results[i] = onnx::import_model(probes_[i], alone, request).outputs;
    } catch (const Error& error) {
      throw UsageError(strf("{} (with a batch of {})", error.what(), kProbeSizes[i]));
    }
  }
  onnx::check_schema(node, alone.opsets);
  model_.opsets = alone.opsets;
  Symbols symbols;
  for (size_t i = 0; i < outputs; ++i) {
    values_[node.outputs[i]] = {results[0][i], results[1][i]};
    symbols.push_back(symbol(node.outputs[i]));
  }
  model_.graph.nodes.push_back(std::move(node));
  return symbols;
}

void ModelDraft::forget_nodes(size_t first) {
  for (const onnx::NodeDef& node : std::span(model_.graph.nodes).subspan(first)) {
    for (const std::string& output : node.outputs) values_.erase(output);
  }
  model_.graph.nodes.resize(first);
}

void ModelDraft::scope(const onnx::Metadata& entries, const std::function<void()>& work) {
  const onnx::Metadata outer = metadata_;
  const auto captures = captures_;
  const size_t nodes = model_.graph.nodes.size();
  const auto first_value = static_cast<ValueId>(probes_[0].graph().values.size());
  for (const auto& [key, value] : entries) metadata_[key] = value;
  try {
    work();
  } catch (...) {
    metadata_ = outer;
    captures_ = captures;
    std::erase_if(model_.functions, [&](const auto& entry) { return !captures.contains(entry.first); });
    forget_nodes(nodes);
    std::erase_if(values_, [&](const auto& entry) { return entry.second[0].id() >= first_value; });
    std::erase_if(model_.graph.initializers, [&](const auto& entry) { return !values_.contains(entry.first); });
    std::erase_if(model_.graph.inputs, [&](const onnx::Port& port) { return !values_.contains(port.name); });
    throw;
  }
  metadata_ = outer;
}

onnx::GraphDef ModelDraft::subgraph(const std::vector<Probes>& inputs, const ModelBuilder::Body& body) {
  const size_t first = model_.graph.nodes.size();
  onnx::GraphDef graph;
  scope({}, [&] {
    Symbols arguments;
    for (const Probes& types : inputs) {
      const Symbol& argument = arguments.emplace_back(declare(fresh_name("argument"), types));
      graph.inputs.push_back(port_of(argument.name(), argument));
    }
    // ONNX wants each output of a body to be made by a node of its own.
    for (const Symbol& result : body(arguments)) {
      values_of(result);
      graph.outputs.push_back(port_of(add("Identity", {result}).name(), result));
    }
    require(!graph.outputs.empty(), "a body gave no result");
  });
  graph.nodes = sublist(model_.graph.nodes, static_cast<int64_t>(first));
  forget_nodes(first);
  for (const onnx::Port& input : graph.inputs) values_.erase(input.name);
  return graph;
}

Symbols ModelDraft::call(const std::string& name, const Symbols& arguments, const ModelBuilder::Body& body) {
  const std::string key = onnx::function_key(kFunctionDomain, name, "");
  if (!model_.functions.contains(key)) {
    const auto graph = std::make_shared<onnx::GraphDef>(subgraph(probes(arguments), body));
    const onnx::Names outside = onnx::NodeDef{.attributes = {{"body", graph}}}.reads();
    const std::set<std::string> captured(outside.begin(), outside.end());
    captures_[key] = {captured.begin(), captured.end()};
    for (const std::string& read : captured) graph->inputs.push_back({read});
    model_.functions[key] = {.body = *graph, .opsets = model_.opsets};
  }
  const onnx::GraphDef& function = model_.functions.at(key).body;
  const size_t expected = function.inputs.size() - captures_[key].size();
  require(arguments.size() == expected, "the function '{}' takes {} arguments, found {}", name, expected,
          arguments.size());
  Symbols inputs = arguments;
  for (const std::string& read : captures_[key]) inputs.push_back(symbol(read));
  return add({.domain = kFunctionDomain, .op_type = name}, inputs, function.outputs.size());
}

void ModelDraft::define(CustomOperator op) { onnx::define_operator(model_, std::move(op)); }

onnx::Model ModelDraft::finish(const std::vector<std::pair<std::string, Symbol>>& outputs) const {
  require(!outputs.empty(), "a model needs an output");
  onnx::Model model = model_;
  onnx::GraphDef& graph = model.graph;
  for (const auto& [name, symbol] : outputs) {
    values_of(symbol);
    check_new(name);
    require(!onnx::has(onnx::names_of(graph.outputs), name), "there are two outputs named '{}'", name);
    graph.nodes.push_back({.name = name, .op_type = "Identity", .inputs = {symbol.name()}, .outputs = {name}});
    graph.outputs.push_back(port_of(name, symbol));
  }
  const std::set<std::string> needed = onnx::needed_names(graph, onnx::names_of(graph.outputs));
  std::erase_if(graph.nodes, [&](const onnx::NodeDef& node) { return !node.defines_any(needed); });
  std::erase_if(graph.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
  onnx::unshare(model);
  onnx::attach_source(model);
  return model;
}

}  // namespace gradloom
