// The builder's nodes, arithmetic and control flow.
#include "api/builder/draft.h"
#include "files/model_access.h"

namespace gradloom {
namespace {

using SymbolOrNumber = std::variant<Symbol, double>;
using Probes = ModelDraft::Probes;

Symbol arithmetic(const char* op, const SymbolOrNumber& a, const SymbolOrNumber& b) {
  const auto& typed = std::get<Symbol>(std::holds_alternative<Symbol>(a) ? a : b);
  ModelDraft& draft = ModelDraft::of(typed);
  const auto symbol = [&](const SymbolOrNumber& x) {
    const auto* number = std::get_if<double>(&x);
    if (number == nullptr) return std::get<Symbol>(x);
    const Tensor value = filled({typed.type().dtype, {}}, *number);
    require(is_float(value.dtype()) || to_doubles(value)[0] == *number, "{} holds no {}", value.dtype(), *number);
    return draft.constant(value);
  };
  return draft.add(op, {symbol(a), symbol(b)});
}

onnx::AttributeDef attribute_of(onnx::GraphDef graph) {
  return std::make_shared<const onnx::GraphDef>(std::move(graph));
}

}  // namespace

Symbol operator-(const Symbol& x) { return ModelDraft::of(x).add("Neg", {x}); }
Symbol operator+(const Symbol& a, const Symbol& b) { return arithmetic("Add", a, b); }
Symbol operator+(const Symbol& a, double b) { return arithmetic("Add", a, b); }
Symbol operator+(double a, const Symbol& b) { return arithmetic("Add", a, b); }
Symbol operator-(const Symbol& a, const Symbol& b) { return arithmetic("Sub", a, b); }
Symbol operator-(const Symbol& a, double b) { return arithmetic("Sub", a, b); }
Symbol operator-(double a, const Symbol& b) { return arithmetic("Sub", a, b); }
Symbol operator*(const Symbol& a, const Symbol& b) { return arithmetic("Mul", a, b); }
Symbol operator*(const Symbol& a, double b) { return arithmetic("Mul", a, b); }
Symbol operator*(double a, const Symbol& b) { return arithmetic("Mul", a, b); }
Symbol operator/(const Symbol& a, const Symbol& b) { return arithmetic("Div", a, b); }
Symbol operator/(const Symbol& a, double b) { return arithmetic("Div", a, b); }
Symbol operator/(double a, const Symbol& b) { return arithmetic("Div", a, b); }

ModelBuilder::ModelBuilder(std::uint64_t seed) : draft_(std::make_shared<ModelDraft>(seed)) {}

Symbol ModelBuilder::input(const std::string& name, const TensorType& type) { return draft_->input(name, type); }
Symbol ModelBuilder::constant(const Tensor& value) { return draft_->constant(value.clone()); }
void ModelBuilder::define(CustomOperator op) { draft_->define(std::move(op)); }

Symbol ModelBuilder::op(const std::string& type, const Symbols& inputs, const NodeAttributes& attributes) {
  return op(type, inputs, attributes, 1)[0];
}

Symbols ModelBuilder::op(const std::string& type, const Symbols& inputs, const NodeAttributes& attributes,
                         std::size_t outputs) {
  const size_t dot = type.rfind('.');
  onnx::NodeDef node = {.domain = dot == std::string::npos ? "" : type.substr(0, dot), .op_type = type.substr(dot + 1)};
  for (const auto& [name, attribute] : attributes) {
    node.attributes[name] = std::visit([](const auto& value) { return onnx::AttributeDef(value); }, attribute);
    if (auto* tensor = std::get_if<Tensor>(&node.attributes[name])) *tensor = tensor->clone();
  }
  return draft_->add(std::move(node), inputs, outputs);
}

Symbols ModelBuilder::call(const std::string& name, const Symbols& arguments, const Body& body) {
  return draft_->atomically([&] { return draft_->call(name, arguments, body); });
}

Symbols ModelBuilder::branch(const Symbol& condition, const std::function<Symbols()>& then,
                             const std::function<Symbols()>& otherwise) {
  return draft_->atomically([&] {
    const onnx::GraphDef first = draft_->subgraph({}, [&](const Symbols& /*none*/) { return then(); });
    const onnx::GraphDef second = draft_->subgraph({}, [&](const Symbols& /*none*/) { return otherwise(); });
    const auto types = [](const onnx::GraphDef& graph) {
      Types list;
      for (const onnx::Port& port : graph.outputs)
        list.push_back({port.dtype.value_or(DType()), port.shape.value_or(Shape())});
      return list;
    };
    require(types(first) == types(second), "a branch gives {} on one side, and {} on the other", join(types(first)),
            join(types(second)));
    return draft_->add(
        {.op_type = "If", .attributes = {{"then_branch", attribute_of(first)}, {"else_branch", attribute_of(second)}}},
        {condition}, first.outputs.size());
  });
}

Symbols ModelBuilder::scan(const Symbols& carried, const Symbols& scanned, const Body& body, std::int64_t axis) {
  return draft_->atomically([&] {
    require(!scanned.empty(), "a scan needs something to scan");
    std::vector<Probes> rows = draft_->probes(scanned);
    for (Probes& row : rows) {
      require(axis >= 0 && axis < row[0].rank(), "{} has no axis {} to scan", row[0], axis);
      for (Type& type : row) type.shape = without(type.shape, {axis});
    }
    const onnx::GraphDef graph = draft_->subgraph(chain(draft_->probes(carried), rows), body);
    require(graph.outputs.size() >= carried.size(), "the body gives {} results for {} carried values",
            graph.outputs.size(), carried.size());
    onnx::NodeDef node = {.op_type = "Scan",
                          .attributes = {{"body", attribute_of(graph)},
                                         {"num_scan_inputs", std::ssize(scanned)},
                                         {"scan_input_axes", Ints(scanned.size(), axis)}}};
    if (const size_t stacked = graph.outputs.size() - carried.size(); stacked > 0)
      node.attributes["scan_output_axes"] = Ints(stacked, axis);
    return draft_->add(std::move(node), chain(carried, scanned), graph.outputs.size());
  });
}

Symbols ModelBuilder::loop(const Symbol& condition, std::int64_t limit, const Symbols& carried, const Body& body) {
  return draft_->atomically([&] {
    const Type count = {DType::kI64, {}};
    const std::vector<Probes> inputs =
        chain(std::vector<Probes>{Probes{count, count}}, draft_->probes(chain(Symbols{condition}, carried)));
    const onnx::GraphDef graph =
        draft_->subgraph(inputs, [&](const Symbols& values) { return body(sublist(values, 2)); });
    require(graph.outputs.size() == carried.size() + 1, "the body gives {} results; expected a condition and {} values",
            graph.outputs.size(), carried.size());
    return draft_->add({.op_type = "Loop", .attributes = {{"body", attribute_of(graph)}}},
                       chain(Symbols{draft_->constant(from_ints(count, {limit})), condition}, carried), carried.size());
  });
}

void ModelBuilder::scope(const Placement& placement, const std::function<void()>& body) {
  onnx::Metadata entries;
  const int64_t stage = placement.stage.value_or(0);
  require(stage >= 0 && stage <= UINT16_MAX, "the stage is {}; expected 0 to {}", stage, UINT16_MAX);
  if (placement.stage) entries[onnx::kStageKey] = std::to_string(stage);
  if (placement.shard_axis) entries[onnx::kShardAxisKey] = std::to_string(*placement.shard_axis);
  draft_->scope(entries, body);
}

Model ModelBuilder::build(const std::vector<std::pair<std::string, Symbol>>& outputs) const {
  return ModelAccess::make(draft_->finish(outputs));
}

}  // namespace gradloom
