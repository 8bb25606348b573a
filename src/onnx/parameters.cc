#include "onnx/parameters.h"

#include "onnx/constants.h"

namespace gradloom::onnx {
namespace {

class Finder {
 public:
  explicit Finder(const Model& model)
      : is_from_pytorch_(model.producer == "pytorch"),
        uses_(model),
        pytorch_(model),
        constants_(model, uses_, pytorch_) {}

  Parameter describe(const std::string& name, const Initializer& initializer) const {
    Parameter parameter = classify(name, initializer.metadata);
    const auto is_input = [&](int64_t input, std::initializer_list<std::string_view> operators) {
      return std::ranges::any_of(uses_.of(name),
                                 [&](const Use& use) { return use.input == input && use.is(operators); });
    };
    const size_t rank = initializer.value.shape().size();
    parameter.is_matrix = rank == 2 ? !is_input(0, {"Gather"}) : rank > 2 && is_input(1, {"Conv", "ConvTranspose"});
    // Both exporters fold a linear layer's Transpose into its weight, which then loses its name.
    const bool was_folded = is_from_pytorch_ && (name.starts_with("onnx::MatMul") || name.starts_with("val_"));
    parameter.is_transposed = rank == 2 && was_folded && is_input(1, {"MatMul"});
    return parameter;
  }

 private:
  Parameter classify(const std::string& name, const Metadata& metadata) const {
    using enum Parameter::Kind;
    const UseList uses = uses_.of(name);
    const Provenance source = provenance(name, metadata);
    const Names names = aliases(name, source);
    if (std::ranges::any_of(uses, &Use::is_statistic)) return {name, kStatistic, "a running statistic", names};
    if (metadata.contains(kParameterKey)) return {name, kWeight, "marked as a parameter", names};
    if (source.kind == Provenance::Kind::kParameter) {
      return {name, kWeight, source.name == name ? "a parameter in PyTorch" : "PyTorch's " + source.name, names};
    }
    if (source.kind == Provenance::Kind::kBuffer) {
      return {name, kConstant, source.name == name ? "a buffer in PyTorch" : "from the buffer " + source.name, names};
    }
    if (const std::optional<std::string> reason = constants_.recognize(name)) return {name, kConstant, *reason, names};
    if (source.kind == Provenance::Kind::kConstant) return {name, kConstant, "no parameter in PyTorch", names};
    return {name, kWeight, "a weight", names};
  }

  // The exporter's optimizer loses some initializers' metadata. The nodes that read them may still tell.
  Provenance provenance(const std::string& name, const Metadata& metadata) const {
    Provenance found = pytorch_.of(name, metadata);
    if (found.kind != Provenance::Kind::kUnknown) return found;
    for (const Use& use : uses_.direct(name)) {
      found = pytorch_.of(use, {});
      if (found.kind == Provenance::Kind::kParameter || found.kind == Provenance::Kind::kUnknown) break;
    }
    return found;
  }

  Names aliases(const std::string& name, const Provenance& source) const {
    std::set<std::string> names;
    if (source.kind == Provenance::Kind::kParameter) names.insert(source.name);
    for (const Use& use : chain(uses_.direct(name), uses_.of(name))) {
      names.insert(use.node->label());
      // What was merged with it, or tied to it.
      if (use.is({"Identity", "Transpose"})) names.insert(use.node->outputs.begin(), use.node->outputs.end());
      const std::string path = module_path(*use.node);
      if (!path.empty()) names.insert({path, path + "." + use.node->op_type});
    }
    return {names.begin(), names.end()};
  }

  bool is_from_pytorch_;
  Uses uses_;
  PyTorchRecord pytorch_;
  ConstantRecognizer constants_;
};

}  // namespace

std::vector<Parameter> find_parameters(const Model& model) {
  const Finder finder(model);
  std::vector<Parameter> parameters;
  for (const auto& [name, initializer] : model.graph.initializers) {
    if (is_float(initializer.value.dtype())) parameters.push_back(finder.describe(name, initializer));
  }
  return parameters;
}

}  // namespace gradloom::onnx
