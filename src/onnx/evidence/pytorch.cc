#include "onnx/evidence/pytorch.h"

#include "onnx/evidence/exporter.h"
#include "onnx/format/file.h"

namespace gradloom::onnx {
namespace {

using Kind = Provenance::Kind;

// Lines such as: p_fc_weight: PARAMETER target='fc.weight'
constexpr const char* kSignature = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr const char* kInputKind = "pkg.torch.export.graph_signature.InputSpec.kind";
// Such as: ['fc.weight', 'val_3']
constexpr const char* kFoldedFrom = "pkg.onnxscript.optimizer.folded_from";

Kind kind_named(const std::string& name) {
  if (name == "PARAMETER") return Kind::kParameter;
  if (name == "BUFFER") return Kind::kBuffer;
  return name == "CONSTANT_TENSOR" ? Kind::kConstant : Kind::kUnknown;
}

}  // namespace

std::optional<size_t> argument_position(const TorchCall& call, const Use& use) {
  const std::string& function = call.function;
  constexpr size_t kMadeUp = SIZE_MAX;
  const bool is_norm = function.find("_norm") != std::string::npos;
  if (function.ends_with("group_norm") && use.is({"InstanceNormalization"})) return kMadeUp;
  if (function == "addmm" && use.is({"Gemm"})) return (use.input + 1) % 3;
  if (use.node->op_type.ends_with("Normalization") || use.is({"Concat", "Conv", "ConvTranspose", "Gemm"}))
    return use.input;
  if (!is_norm && function != "linear") return std::nullopt;
  if (use.is({"Mul", "MatMul", "Transpose"})) return 1;
  return use.is({"Add"}) ? std::optional<size_t>(2) : std::nullopt;
}

Names tensor_arguments(const TorchCall& call) {
  Names tensors = call.arguments;
  std::erase_if(tensors, [](const std::string& word) {
    return word != "None" && (!word.starts_with('%') || word.starts_with("%sym_"));
  });
  return tensors;
}

PyTorchRecord::PyTorchRecord(const Model& model) {
  for (const std::string& line : words_of(graph_metadata(model)[kSignature], "\n")) {
    const Names fields = words_of(line, ": ='");
    if (fields.size() < 4 || kind_named(fields[1]) == Kind::kUnknown) continue;
    names_.push_back(fields[3]);
    kinds_[fields[3]] = kind_named(fields[1]);
    placeholders_["%" + fields[0]] = {kind_named(fields[1]), fields[3]};
  }
}

Provenance PyTorchRecord::of(const std::string& name, const Metadata& metadata) const {
  if (lists(name)) return {kinds_.at(name), name};
  if (metadata.contains(kInputKind)) return {kind_named(metadata.at(kInputKind)), name};
  if (kinds_.empty() || !metadata.contains(kFoldedFrom)) return {};
  Provenance found = {Kind::kConstant};
  for (const std::string& source : python_list(metadata, kFoldedFrom)) {
    if (lists(source) && found.kind != Kind::kParameter) found = {kinds_.at(source), source};
  }
  return found;
}

Provenance PyTorchRecord::of_argument(const std::string& argument) const {
  if (placeholders_.contains(argument)) return placeholders_.at(argument);
  if (starts_with_any(argument, {"None", "%zeros", "%ones", "%full", "%new_", "%scalar_tensor"}))
    return {Kind::kConstant};
  return {Kind::kUnknown, argument};
}

Provenance PyTorchRecord::of(const Use& use, const Provenance& initializer) const {
  const TorchCall call = torch_call(*use.node);
  Provenance unknown = {Kind::kUnknown, strf("{} {}", join(use.node->outputs), use.input)};
  if (kinds_.empty() || call.result.empty()) return unknown;
  std::vector<Provenance> arguments;
  for (const std::string& word : tensor_arguments(call)) arguments.push_back(of_argument(word));
  if (const std::optional<size_t> position = argument_position(call, use))
    return *position < arguments.size() ? arguments[*position] : Provenance{Kind::kConstant};
  if (std::ranges::find(arguments, initializer) != arguments.end()) return initializer;

  std::vector<Provenance> state = arguments;
  std::erase_if(state, [](const Provenance& one) { return one.kind == Kind::kUnknown || one.name.empty(); });
  if (state.size() == 1) return state[0];
  // A call of one tensor whose node was not folded away computes that tensor, so the initializer is a literal.
  if (arguments.size() <= 1) return {Kind::kConstant};
  return arguments.size() == 2 && use.input < 2 ? arguments[use.input] : unknown;
}

// The exporter's optimizer loses some initializers' metadata. The nodes that read them may still tell.
Provenance PyTorchRecord::behind(const std::string& name, const Metadata& metadata, const Uses& uses) const {
  Provenance found = of(name, metadata);
  if (found.kind != Kind::kUnknown) return found;
  for (const Use& use : uses.direct(name)) {
    found = of(use, {});
    if (found.kind == Kind::kParameter || found.kind == Kind::kUnknown) break;
  }
  return found;
}

Names PyTorchRecord::stack_of(const std::string& parameter) const {
  const std::string place = replace_numbers(parameter, "#");
  Names stack = names_;
  std::erase_if(stack, [&](const std::string& name) { return replace_numbers(name, "#") != place; });
  return stack;
}

Names PyTorchRecord::lost_parameters(const Model& model) const {
  if (names_.empty()) return {};
  const Uses uses(model);
  std::set<std::string> found;
  for (const auto& [name, initializer] : model.graph.initializers) {
    found.insert(name);
    if (!is_float(initializer.value.dtype())) continue;
    const Provenance own = of(name, initializer.metadata);
    found.insert(own.name);
    for (const Use& use : uses.direct(name)) found.insert(of(use, own).name);
  }
  Names lost = names_;
  std::erase_if(lost,
                [&](const std::string& name) { return kinds_.at(name) != Kind::kParameter || found.contains(name); });
  return lost;
}

Metadata to_metadata(const Provenance& provenance) {
  if (provenance.kind == Kind::kConstant) return {{kInputKind, "CONSTANT_TENSOR"}};
  return {{kFoldedFrom, strf("['{}']", provenance.name)}};
}

bool was_folded_from(const Metadata& metadata, const std::string& parameter) {
  return has(python_list(metadata, kFoldedFrom), parameter);
}

bool was_expanded(const std::string& name, const Metadata& metadata) {
  return std::ranges::any_of(chain(Names{name}, python_list(metadata, kFoldedFrom)), [](const std::string& step) {
    return starts_with_any(step, {"expand", "repeat"}) || has_part(step, {"/Expand_", "/Tile_"});
  });
}

}  // namespace gradloom::onnx
