#include "onnx/format/file.h"
#include "onnx/format/proto.h"

namespace gradloom::onnx {
namespace {

// An axis that is declared open stays so.
void set_lengths(const Shape& shape, pb::ValueInfoProto& info) {
  if (info.type().tensor_type().shape().dim_size() != std::ssize(shape)) return;
  auto length = shape.begin();
  for (pb::TensorShapeProto::Dimension& axis :
       *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
    if (axis.has_dim_value()) axis.set_dim_value(*length);
    ++length;
  }
}

}  // namespace

void redeclare(Model& model, const std::set<std::string>& tensors) {
  std::map<std::string, Shape> known;
  for (const auto& [name, initializer] : model.graph.initializers) known[name] = initializer.value.shape();
  for (const Port& output : model.graph.outputs) {
    if (output.shape) known[output.name] = *output.shape;
  }
  const auto source = std::make_shared<Source>(*model.source);
  pb::GraphProto& graph = *source->proto.mutable_graph();
  google::protobuf::erase_if(*graph.mutable_value_info(), [&](const pb::ValueInfoProto& info) {
    return tensors.contains(info.name()) && !model.graph.initializers.contains(info.name());
  });
  for (auto* declarations : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
    for (pb::ValueInfoProto& info : *declarations) {
      if (tensors.contains(info.name()) && known.contains(info.name())) set_lengths(known.at(info.name()), info);
    }
  }
  model.source = source;
}

}  // namespace gradloom::onnx
