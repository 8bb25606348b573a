// Brings the file that a model was read from up to date with the model.
#include "onnx/format/editor.h"
#include "onnx/format/file.h"
#include "onnx/format/proto.h"
#include "onnx/format/stored_value.h"

namespace gradloom::onnx {
namespace {

// Before this version, every initializer must be declared as an input too.
constexpr int64_t kIrWithPrivateInitializers = 4;
constexpr int64_t kIrWithTensorMetadata = 10;

// The nodes that have this key in their metadata, grouped by its value.
std::map<std::string, std::vector<const NodeDef*>> nodes_by_metadata(const GraphDef& graph, const char* key) {
  std::map<std::string, std::vector<const NodeDef*>> groups;
  for (const NodeDef& node : graph.nodes) {
    if (node.metadata.contains(key)) groups[node.metadata.at(key)].push_back(&node);
  }
  return groups;
}

class Updater {
 public:
  explicit Updater(const Model& model) : model_(model) {}

  Elements update(pb::ModelProto& proto) && {
    update_graph(model_.graph, *proto.mutable_graph());
    append_nodes(*proto.mutable_graph());
    for (pb::FunctionProto& function : *proto.mutable_functions()) update_function(function);
    for (const auto& [name, external] : added_) add_initializer(name, external, proto);
    return std::move(elements_);
  }

 private:
  void update_graph(const GraphDef& graph, pb::GraphProto& proto) {
    for (pb::TensorProto& tensor : *proto.mutable_initializer()) {
      in_file_.insert(tensor.name());
      if (is_external(tensor)) external_.insert(tensor.name());
      if (const std::optional<Tensor> value = stored_value(model_, graph, tensor.name())) set(tensor, *value);
    }
    google::protobuf::erase_if(*proto.mutable_node(), [&](const pb::NodeProto& node) {
      if (node.op_type() == "Constant") in_file_.insert(node.output().begin(), node.output().end());
      const bool was_split = node.op_type() == "Identity" && node.input_size() == 1 && node.output_size() == 1 &&
                             graph.initializers.contains(node.output(0));
      if (was_split) added_[node.output(0)] = external_.contains(node.input(0));
      return was_split;
    });
    add_branches(graph, proto);
    add_dropouts(graph, proto);
    std::map<Names, const NodeDef*> nodes;
    for (const NodeDef& node : graph.nodes) {
      if (!node.outputs.empty()) nodes[node.outputs] = &node;
    }
    for (pb::NodeProto& node : *proto.mutable_node()) {
      const auto found = nodes.find({node.output().begin(), node.output().end()});
      if (found != nodes.end() && found->second->op_type == node.op_type()) {
        update_node(*found->second, node);
      } else if (node.op_type() == "Constant" && node.output_size() == 1) {
        if (const std::optional<Tensor> value = stored_value(model_, graph, node.output(0))) set(node, *value);
      }
    }
  }

  void update_function(pb::FunctionProto& function) {
    const std::string key = function_key(domain_of(function.domain()), function.name(), function.overload());
    for (pb::NodeProto& node : *function.mutable_node()) {
      if (node.op_type() != "Constant" || node.output_size() != 1) continue;
      if (const std::optional<Tensor> value = stored_value(model_, model_.graph, lifted_name(key, node.output(0))))
        set(node, *value);
    }
  }

  // Puts each low-rank branch after the node whose result it takes over.
  void add_branches(const GraphDef& graph, pb::GraphProto& proto) {
    auto branches = nodes_by_metadata(graph, kBranchOf);
    if (branches.empty()) return;
    NodeProtos nodes;
    for (pb::NodeProto& old : *proto.mutable_node()) {
      pb::NodeProto& layer = *nodes.Add() = std::move(old);
      // A layer that was adapted twice has the later branch nearer to it.
      std::vector<const NodeDef*> after;
      while (const auto branch = branches.extract(layer.output().empty() ? "" : layer.output(0))) {
        layer.set_output(0, branch.mapped().back()->inputs[0]);
        after = chain(branch.mapped(), after);
      }
      for (const NodeDef* node : after) add_node(*node, *nodes.Add());
    }
    proto.mutable_node()->Swap(&nodes);
  }

  // Puts the nodes that restore_dropouts made in the place of the one that gave the mask, and removes those that drew
  // it.
  void add_dropouts(const GraphDef& graph, pb::GraphProto& proto) {
    const auto replacements = nodes_by_metadata(graph, kReplacesKey);
    if (replacements.empty()) return;
    const Producers producers(graph);
    std::set<std::string> gone;
    NodeProtos nodes;
    for (pb::NodeProto& old : *proto.mutable_node()) {
      const std::string output = old.output().empty() ? "" : old.output(0);
      if (replacements.contains(output)) {
        for (const NodeDef* node : replacements.at(output)) add_node(*node, *nodes.Add());
      } else if (output.empty() || producers.of(output) != nullptr || graph.initializers.contains(output)) {
        *nodes.Add() = std::move(old);
      } else {
        gone.insert(output);
      }
    }
    proto.mutable_node()->Swap(&nodes);
    erase_value_info(gone, proto);
  }

  void append_nodes(pb::GraphProto& proto) {
    const auto appended = nodes_by_metadata(model_.graph, kAppendedKey);
    if (appended.empty()) return;
    for (const NodeDef* node : appended.begin()->second) add_node(*node, *proto.add_node());
    const auto declared = std::exchange(*proto.mutable_output(), {});
    for (const Port& port : model_.graph.outputs) {
      const auto found = std::ranges::find(declared, port.name, &pb::ValueInfoProto::name);
      found != declared.end() ? proto.add_output()->CopyFrom(*found) : store_port(port, *proto.add_output());
    }
  }

  void add_node(const NodeDef& node, pb::NodeProto& proto) {
    store_unnamed_node(node, proto);
    for (const std::string& name : node.inputs) {
      if (model_.graph.initializers.contains(name) && !in_file_.contains(name)) added_[name] = false;
    }
  }

  void update_node(const NodeDef& node, pb::NodeProto& proto) {
    // A bias may have been put back.
    while (node.domain.empty() && proto.input_size() < std::ssize(node.inputs)) proto.add_input("");
    for (int i = 0; i < proto.input_size(); ++i) {
      if (node.inputs[i] == proto.input(i)) continue;
      added_[node.inputs[i]] = external_.contains(proto.input(i));
      proto.set_input(i, node.inputs[i]);
    }
    for (pb::AttributeProto& attribute : *proto.mutable_attribute()) {
      const auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&node.attributes.at(attribute.name()));
      if (subgraph != nullptr && attribute.has_g()) update_graph(**subgraph, *attribute.mutable_g());
      // A linear model's weights have become further inputs.
      const int input = attribute.name() == "coefficients" ? 1 : 2;
      const bool is_weight = attribute.name() == "coefficients" || attribute.name() == "intercepts";
      if (!is_weight || input < proto.input_size() || input >= std::ssize(node.inputs)) continue;
      const Tensor& value = model_.graph.initializers.at(node.inputs[input]).value;
      attribute.mutable_floats()->Assign(value.data<float>(), value.data<float>() + value.size());
    }
  }

  void set(pb::TensorProto& proto, const Tensor& value) {
    drop_elements(proto);
    if (!nibbles_of(proto)) store_type(value, proto);
    elements_[&proto] = value;
  }

  void set(pb::NodeProto& constant, const Tensor& value) {
    pb::AttributeProto& attribute = *constant.mutable_attribute(0);
    attribute.clear_floats();
    attribute.set_name("value");
    attribute.set_type(pb::AttributeProto::TENSOR);
    set(*attribute.mutable_t(), value);
  }

  void add_initializer(const std::string& name, bool external, pb::ModelProto& proto) {
    // The user may have tied a tensor that was split off to another.
    Initializer initializer = model_.graph.initializers.contains(name)
                                  ? model_.graph.initializers.at(name)
                                  : Initializer{stored_value(model_, model_.graph, name).value()};
    pb::TensorProto& tensor = *proto.mutable_graph()->add_initializer();
    tensor.set_name(name);
    if (external) tensor.set_data_location(pb::TensorProto::EXTERNAL);
    set(tensor, initializer.value);
    initializer.metadata.erase(kMergedIntoKey);
    if (proto.ir_version() >= kIrWithTensorMetadata)
      store_metadata(initializer.metadata, *tensor.mutable_metadata_props());
    if (proto.ir_version() < kIrWithPrivateInitializers) {
      store_port({name, initializer.value.dtype(), initializer.value.shape()}, *proto.mutable_graph()->add_input());
    }
  }

  const Model& model_;
  Elements elements_;
  std::set<std::string> in_file_;
  std::set<std::string> external_;
  // The initializers that restoring or adapting made, and whether each one's original was external.
  std::map<std::string, bool> added_;
};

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

Elements update_source(const Model& model, pb::ModelProto& proto) {
  auto& entries = *proto.mutable_metadata_props();
  for (const auto& [key, value] : model.metadata) {
    const auto found = std::ranges::find(entries, key, &pb::StringStringEntryProto::key);
    pb::StringStringEntryProto& entry = found != entries.end() ? *found : *entries.Add();
    entry.set_key(key);
    entry.set_value(value);
  }
  return Updater(model).update(proto);
}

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
