#include "onnx/evidence/exporter.h"

#include <cctype>

#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

using Meaning = Exporter::Meaning;

bool ends_with_any(const std::string& name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

// Quantizers and optimizers may put their own name in the producer's place, but they keep the names in the graph.
Exporter::Kind identify(const Model& model) {
  const std::string& producer = model.producer;
  if (producer == kEmittedProducer) return Exporter::Kind::kGradloom;
  if (producer == "skl2onnx") return Exporter::Kind::kScikitLearn;
  if (producer == "jax2onnx") return Exporter::Kind::kJax;
  if (producer.starts_with("MATLAB")) return Exporter::Kind::kMatlab;
  if (has_part(producer, {"tf2onnx", "keras2onnx"})) return Exporter::Kind::kTensorFlow;
  if (producer == "PaddlePaddle") return Exporter::Kind::kPaddle;
  for (const NodeDef* node : all_nodes(model.graph)) {
    if (node->name.starts_with("node_")) return Exporter::Kind::kTorchDynamo;
    if (node->name.starts_with('/')) return Exporter::Kind::kTorchScript;
    if (producer == "pytorch" && replace_numbers(node->name, "") == node->op_type + "_")
      return Exporter::Kind::kTorchScript;
    for (const std::string& name : node->inputs) {
      if (name.starts_with("onnx::")) return Exporter::Kind::kTorchScript;
      if (has_part(name, {"p2o.", ".w_0", ".tmp_0"})) return Exporter::Kind::kPaddle;
      if (has_part(name, {"ReadVariableOp"})) return Exporter::Kind::kTensorFlow;
    }
  }
  return producer == "pytorch" ? Exporter::Kind::kTorchDynamo : Exporter::Kind::kUnknown;
}

// The exporter keeps literals in Constant nodes, and marks each tensor that it merges with an Identity. An optimizer
// leaves neither, and names the initializers that it makes after the nodes' outputs.
std::optional<bool> shows_optimizer(const Model& model) {
  const auto is_output = [](const auto& entry) { return has_part(entry.first, {"_output_"}); };
  if (std::ranges::any_of(model.graph.initializers, is_output)) return true;
  const auto is_mark = [&](const NodeDef& node) {
    return node.is("Constant") || (node.is("Identity") && model.graph.initializers.contains(input_of(node, 0)));
  };
  return std::ranges::any_of(model.graph.nodes, is_mark) ? std::optional(false) : std::nullopt;
}

// The last step of a name, without the number that makes it unique: "Const" for "model/dense/Const_3:0".
std::string operation_in(const std::string& name) {
  std::string last = replace_numbers(name.substr(name.rfind('/') + 1), "#");
  for (const std::string_view ending : {"_#", ":#", "_output_#", "_output", "_#"}) {
    if (last.ends_with(ending)) last.resize(last.size() - ending.size());
  }
  return last;
}

Meaning meaning_in_tensorflow(const std::string& name) {
  const std::string operation = operation_in(name);
  // An operand that Python gave as a number or an array is named after the argument.
  if (has_part("/" + operation + "/", {"/x/", "/y/", "/Const/", "/zeros/", "/ones/"}) || operation.ends_with("_recip"))
    return Meaning::kLiteral;
  if (has_part(name, {"ReadVariableOp", "/read:", "/batchnorm/", "/FusedBatchNorm", "/BiasAdd"}))
    return Meaning::kVariable;
  // Keras's preprocessing layers.
  const bool is_fixed = has_part("/" + replace_numbers(name, "#"),
                                 {"/rescaling/", "/rescaling_#/", "/normalization/", "/normalization_#/"});
  return is_fixed ? Meaning::kLiteral : Meaning::kUnknown;
}

}  // namespace

std::string replace_numbers(const std::string& name, const char* mark) {
  const auto is_digit = [](char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; };
  std::string rest;
  for (size_t i = 0; i < name.size(); ++i) {
    if (!is_digit(name[i])) {
      rest += name[i];
    } else if (i == 0 || !is_digit(name[i - 1])) {
      rest += mark;
    }
  }
  return rest;
}

Exporter::Exporter(const Model& model)
    : kind_(identify(model)),
      was_optimized_(shows_optimizer(model)),
      names_modules_(
          std::ranges::any_of(model.graph.nodes, [](const NodeDef& node) { return node.name.starts_with('/'); })) {}

bool Exporter::is_generated(const std::string& name) const {
  const std::string form = replace_numbers(name, "#");
  if (kind_ == Exporter::Kind::kTorchDynamo) {
    // A tensor that was folded is named after the call, and a module's own has no dot only if the root holds it.
    return !has_part(name, {"."}) && (form.ends_with("_#") || name.starts_with("scalar_tensor"));
  }
  if (kind_ == Exporter::Kind::kJax) return true;
  if (kind_ == Exporter::Kind::kTensorFlow) return has_part(name, {":", "__", ";"});
  return form == "#" || form == "#_#" || has_part(form, {"_output_#", "onnx::"}) ||
         starts_with_any(form, {"const_", "Constant_#", "Constant#", "_v_#", "ortshared_", "p#o.", "helper.", "auto."});
}

Meaning Exporter::meaning_of(const std::string& name) const {
  const std::string form = replace_numbers(name, "#");
  switch (kind_) {
    case Exporter::Kind::kTorchScript:
      if (has_part(name, {"_output_"}) && has({"Constant", "ConstantOfShape"}, operation_in(name))) {
        return Meaning::kLiteral;
      }
      // Since it names modules, it folds a computation into an initializer only if a parameter or a buffer takes part.
      return !is_generated(name) || (name.starts_with("onnx::") && was_optimized_ != true && names_modules_)
                 ? Meaning::kState
                 : Meaning::kUnknown;
    case Exporter::Kind::kTensorFlow: return meaning_in_tensorflow(name);
    case Exporter::Kind::kPaddle:
      if (has_part(form, {".w_#", ".b_#"}) || ends_with_any(name, {"_weights", "_offset", "_scale"})) {
        return Meaning::kVariable;
      }
      return has_part(name, {"helper.constant", "fill_constant"}) ? Meaning::kLiteral : Meaning::kUnknown;
    case Exporter::Kind::kScikitLearn:
      return has_part(name, {"coef", "intercept"}) ? Meaning::kVariable : Meaning::kLiteral;
    default: return Meaning::kUnknown;
  }
}

}  // namespace gradloom::onnx
