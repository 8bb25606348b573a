#include "onnx/pytorch.h"

#include <cctype>
#include <charconv>

#include "onnx/file.h"

namespace gradloom::onnx {
namespace {

using Kind = Provenance::Kind;

// Lines such as: p_fc_weight: PARAMETER target='fc.weight'
constexpr const char* kSignature = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr const char* kInputKind = "pkg.torch.export.graph_signature.InputSpec.kind";
// Such as: ['fc.weight', 'val_3']
constexpr const char* kFoldedFrom = "pkg.onnxscript.optimizer.folded_from";
// Such as: %linear : [num_users=1] = call_function[target=torch.ops.aten.linear.default](args = (%x, %p_fc_weight), ...
constexpr const char* kCall = "pkg.torch.onnx.fx_node";
// Such as: ['', 'encoder', 'encoder.fc', 'linear']
constexpr const char* kScopes = "pkg.torch.onnx.name_scopes";

std::string entry(const Metadata& metadata, const char* key) { return metadata.contains(key) ? metadata.at(key) : ""; }

// The runs of characters between separators.
Names words(const std::string& text, const char* separators) {
  Names found;
  for (size_t begin = text.find_first_not_of(separators); begin != std::string::npos;) {
    const size_t end = text.find_first_of(separators, begin);
    found.push_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(separators, end);
  }
  return found;
}

Names list_items(const Metadata& metadata, const char* key) { return words(entry(metadata, key), "[]', "); }

std::string between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

Names arguments_of(const std::string& call) { return words(between(call, "(args = ", "kwargs = "), "()[], "); }

bool starts_with_any(const std::string& text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

Kind kind_named(const std::string& name) {
  if (name == "PARAMETER") return Kind::kParameter;
  if (name == "BUFFER") return Kind::kBuffer;
  return name == "CONSTANT_TENSOR" ? Kind::kConstant : Kind::kUnknown;
}

// Which of a call's tensor arguments a use stands for, where the nodes that the function becomes are known.
std::optional<size_t> argument_position(const std::string& function, const Use& use) {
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

}  // namespace

PyTorchRecord::PyTorchRecord(const Model& model)
    : is_torchscript_(model.producer == "pytorch" && std::ranges::any_of(model.graph.nodes, [](const NodeDef& node) {
                        return node.name.starts_with('/');
                      })) {
  for (const std::string& line : words(entry(graph_metadata(model), kSignature), "\n")) {
    const Names fields = words(line, ": ='");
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
  for (const std::string& source : list_items(metadata, kFoldedFrom)) {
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
  const std::string call = entry(use.node->metadata, kCall);
  Provenance unknown = {Kind::kUnknown, strf("{} {}", join(use.node->outputs), use.input)};
  if (kinds_.empty() || call.empty()) return unknown;
  std::vector<Provenance> arguments;
  for (const std::string& word : arguments_of(call)) {
    if (word == "None" || (word.starts_with('%') && !word.starts_with("%sym_"))) arguments.push_back(of_argument(word));
  }
  if (const std::optional<size_t> position = argument_position(between(call, "ops.aten.", "."), use))
    return *position < arguments.size() ? arguments[*position] : Provenance{Kind::kConstant};
  if (std::ranges::find(arguments, initializer) != arguments.end()) return initializer;

  std::vector<Provenance> state = arguments;
  std::erase_if(state, [](const Provenance& one) { return one.kind == Kind::kUnknown || one.name.empty(); });
  if (state.size() == 1) return state[0];
  // A call of one tensor whose node was not folded away computes that tensor, so the initializer is a literal.
  if (arguments.size() <= 1) return {Kind::kConstant};
  return arguments.size() == 2 && use.input < 2 ? arguments[use.input] : unknown;
}

Names PyTorchRecord::stack_of(const std::string& parameter) const {
  const std::string place = without_indices(parameter);
  Names stack = names_;
  std::erase_if(stack, [&](const std::string& name) { return without_indices(name) != place; });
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

bool was_expanded(const std::string& name, const Metadata& metadata) {
  return metadata.contains(kFoldedFrom) &&
         std::ranges::any_of(chain(Names{name}, list_items(metadata, kFoldedFrom)),
                             [](const std::string& step) { return starts_with_any(step, {"expand", "repeat"}); });
}

bool has_call_record(const NodeDef& node) { return node.metadata.contains(kCall); }

std::optional<int64_t> padding_index(const NodeDef& node) {
  const std::string call = entry(node.metadata, kCall);
  const Names arguments = arguments_of(call);
  if (between(call, "ops.aten.", ".") != "embedding" || arguments.size() < 3) return std::nullopt;
  int64_t index = -1;  // which is also how PyTorch says that there is none
  std::from_chars(arguments[2].data(), arguments[2].data() + arguments[2].size(), index);
  return index < 0 ? std::nullopt : std::optional(index);
}

std::string without_indices(const std::string& path) {
  std::string rest;
  for (const char c : path) {
    if (std::isdigit(static_cast<unsigned char>(c)) == 0 || !rest.ends_with('.')) rest += c;
  }
  return rest;
}

std::string module_path(const NodeDef& node) {
  const Names scopes = list_items(node.metadata, kScopes);
  if (scopes.size() >= 2) return scopes[scopes.size() - 2];
  if (!node.name.starts_with('/')) return "";
  // The older exporter names a node "/layer1/layer1.0/conv1/Conv".
  const Names steps = words(node.name, "/");
  Names path;
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    if (!steps[i + 1].starts_with(steps[i] + ".")) path.push_back(steps[i]);
  }
  return join(path, ".");
}

}  // namespace gradloom::onnx
