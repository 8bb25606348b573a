#include "onnx/evidence/parameters.h"

#include "onnx/evidence/exporter.h"
#include "onnx/evidence/hints.h"
#include "onnx/evidence/inquiry.h"
#include "onnx/evidence/pytorch.h"
#include "onnx/evidence/record.h"
#include "onnx/evidence/roles.h"

namespace gradloom::onnx {
namespace {

using enum Strength;
using enum Role::Kind;
using Meaning = Exporter::Meaning;

constexpr bool kParameter = true;
constexpr bool kConstant = false;
constexpr const char* kNamedAsParameter = "it is named as a parameter";

// A tensor, and the facts about whether it is a parameter.
struct Case {
  const std::string& name;
  const Initializer& initializer;
  Role role;
  Meaning meaning;
  bool is_generated;
  Evidence<bool> evidence;

  const Tensor& value() const { return initializer.value; }
  bool is_inside() const { return role.follows_layer && role.precedes_layer; }
};

class ParameterFinder {
 public:
  explicit ParameterFinder(const Model& model)
      : model_(model),
        uses_(model),
        roles_(model, uses_),
        exporter_(model),
        record_(model),
        pytorch_(model),
        inquiry_(model) {
    for (const auto& [name, initializer] : model.graph.initializers) {
      if (!is_float(initializer.value.dtype())) continue;
      const Role& role = role_of_[name] = roles_.of(name);
      const Meaning meaning = exporter_.meaning_of(name);
      candidates_ += role.kind > kAdjustable ? 1 : 0;
      has_arrays_ |= role.kind > kAdjustable && !initializer.value.shape().empty();
      names_weights_apart_ |= meaning == Meaning::kVariable || meaning == Meaning::kState ||
                              (exporter_.is_pytorch() && meaning != Meaning::kLiteral && role.kind == kLayerWeight);
    }
  }

  Parameter describe(const std::string& name, const Initializer& initializer) {
    const Provenance provenance = pytorch_.behind(name, initializer.metadata, uses_);
    // A copy that was split off is named after the tensor that held it.
    const auto whole = initializer.metadata.find(kMergedIntoKey);
    const bool is_copy = whole != initializer.metadata.end() && name.starts_with(whole->second + "_");
    const std::string& own = is_copy ? whole->second : name;
    Case tensor = {name, initializer, role_of_.at(name), meaning_of(own, name), exporter_.is_generated(own)};
    Parameter parameter = {.name = name};
    add_names(provenance, initializer.metadata, parameter);
    add_layout(initializer.value, parameter);
    if (tensor.role.kind == kStatistic) {
      parameter.kind = Parameter::Kind::kStatistic;
      parameter.reason = tensor.role.description;
      return parameter;
    }
    if (may_be_fixed_by_hand(provenance, tensor)) {
      tensor.evidence.add(kStructure, kParameter,
                          "PyTorch's " + provenance.name + ", whose requires_grad is not recorded");
      tensor.evidence.add(kDoubt, kConstant, onnx::describe(pattern_of(tensor.value())));
    } else {
      add_records(provenance, tensor);
      add_conventions(tensor);
      add_graph(tensor);
      add_hints(tensor);
    }
    const std::optional<Fact<bool>> fact = inquiry_.settle({kTrainsTopic, name}, tensor.evidence);
    parameter.kind = !fact         ? Parameter::Kind::kInDoubt
                     : fact->value ? Parameter::Kind::kWeight
                                   : Parameter::Kind::kConstant;
    parameter.reason = fact ? fact->reason : join(chain(Names{place_of(tensor)}, doubts_about(tensor)), "; ");
    if (fact && fact->strength == kStructure && tensor.role.kind == kLayerVector && tensor.is_generated)
      unnamed_.insert(name);
    parameter.is_frozen = record_.parameters.contains(name) && !record_.parameters.at(name);
    if (parameter.is_frozen) parameter.reason = "frozen in its source";
    return parameter;
  }

  // An exporter fills in zeros where a fixed filter has no bias, so such a bias is what its layer's weight is.
  void follow_weights(std::vector<Parameter>& parameters) const {
    for (Parameter& bias : parameters) {
      const Tensor& value = model_.graph.initializers.at(bias.name).value;
      if (bias.kind != Parameter::Kind::kWeight || !unnamed_.contains(bias.name) || !is_uniform(value) ||
          element_of(value, 0) != 0)
        continue;
      const auto is_fixed = [&](const Use& use) {
        const auto weight = std::ranges::lower_bound(parameters, roles_.weight_before(use), {}, &Parameter::name);
        return weight != parameters.end() && weight->name == roles_.weight_before(use) &&
               weight->kind != Parameter::Kind::kWeight;
      };
      if (!std::ranges::all_of(uses_.of(bias.name), is_fixed)) continue;
      bias.kind = Parameter::Kind::kInDoubt;
      bias.reason = "a bias of zeros, in a layer whose weight may be fixed";
    }
  }

 private:
  // tf2onnx loses the name of a tensor that it transposes, but not that of the operation which reads it.
  Meaning meaning_of(const std::string& own, const std::string& name) const {
    const UseList readers = uses_.direct(name);
    const bool is_folded =
        own.starts_with("const_fold_opt") && readers.size() == 1 && model_.graph.initializers.at(name).value.size() > 1;
    const bool is_variable = is_folded && exporter_.meaning_of(readers[0].node->name) == Meaning::kVariable;
    return is_variable ? Meaning::kVariable : exporter_.meaning_of(own);
  }

  // PyTorch's layers draw their weights. One that holds a designed table was filled by hand, most often to stay so.
  static bool may_be_fixed_by_hand(const Provenance& provenance, const Case& tensor) {
    if (provenance.kind != Provenance::Kind::kParameter || !provenance.name.ends_with(".weight") ||
        tensor.role.kind == kLayerVector)
      return false;
    const Pattern pattern = pattern_of(tensor.value());
    return pattern == Pattern::kWave || pattern == Pattern::kFilter;
  }

  void add_records(const Provenance& provenance, Case& tensor) const {
    const std::string& name = tensor.name;
    Evidence<bool>& evidence = tensor.evidence;
    if (tensor.initializer.metadata.contains(kParameterKey)) evidence.add(kRecord, kParameter, "marked as a parameter");
    if (record_.parameters.contains(name)) evidence.add(kRecord, kParameter, "a parameter in its source");
    if (record_.is_whole && !was_added_in_training(name))
      evidence.add(kRecord, kConstant, "no parameter in its source");
    const bool is_own = provenance.name == name;
    if (provenance.kind == Provenance::Kind::kParameter) {
      evidence.add(kRecord, kParameter, is_own ? "a parameter in PyTorch" : "PyTorch's " + provenance.name);
    } else if (provenance.kind == Provenance::Kind::kBuffer) {
      evidence.add(kRecord, kConstant, is_own ? "a buffer in PyTorch" : "from the buffer " + provenance.name);
    } else if (provenance.kind == Provenance::Kind::kConstant) {
      evidence.add(kRecord, kConstant, "no parameter in PyTorch");
    }
  }

  // An untied copy and a new head are named after a parameter, and so are LoRA's factors.
  bool was_added_in_training(const std::string& name) const {
    return has_part(name, {".lora_"}) || record_.parameters.contains(name.substr(0, name.rfind('_')));
  }

  void add_conventions(Case& tensor) const {
    Evidence<bool>& evidence = tensor.evidence;
    const Role& role = tensor.role;
    if (tensor.value().size() == 0) evidence.add(kProof, kConstant, "empty");
    if (exporter_.kind() == Exporter::Kind::kGradloom) evidence.add(kProof, kParameter, "a weight of a written step");
    const std::string stem = tensor.name.substr(0, tensor.name.rfind('_'));
    if (tensor.name.ends_with("_scale") && model_.graph.initializers.contains(stem + "_zero_point")) {
      evidence.add(kProof, kConstant, "a quantisation scale");
    }
    if (tensor.name.ends_with("final_logits_bias"))
      evidence.add(kProof, kConstant, "a buffer in the transformers library");
    if (role.kind <= kSetting) evidence.add(kProof, kConstant, role.kind == kUnused ? "unused" : role.description);
    if (exporter_.kind() == Exporter::Kind::kScikitLearn) {
      const bool is_coefficient = tensor.meaning == Meaning::kVariable;
      evidence.add(kProof, is_coefficient, strf("{} coefficient or intercept", is_coefficient ? "a" : "no"));
    }
    if (exporter_.kind() == Exporter::Kind::kMatlab && !role.is_layers() && !role.follows_layer) {
      evidence.add(kProof, kConstant, "a statistic of MATLAB's input layer");
    }
    // A merged tensor has the name of just one of its parts, and a frozen graph keeps its weights as literals.
    const bool may_be_weight =
        tensor.initializer.metadata.contains(kMergedIntoKey) || (!names_weights_apart_ && !is_uniform(tensor.value()));
    if (tensor.meaning == Meaning::kLiteral && !(role.is_layers() && may_be_weight)) {
      evidence.add(kProof, kConstant, "a literal of the exporter's");
    }
    if (exporter_.is_pytorch() && role.is_norm_input && tensor.is_generated && tensor.meaning != Meaning::kState &&
        is_uniform(tensor.value())) {
      evidence.add(kProof, kConstant, "made up by the exporter, for a normalization that has no parameters");
    }
    if (tensor.meaning == Meaning::kVariable) evidence.add(kStructure, kParameter, "a variable in its source");
  }

  void add_graph(Case& tensor) const {
    Evidence<bool>& evidence = tensor.evidence;
    const Role& role = tensor.role;
    const Pattern pattern = pattern_of(tensor.value());
    const bool is_designed = pattern != Pattern::kIrregular && pattern != Pattern::kStart;
    const std::optional<bool> named = is_parameter_name(tensor.name);
    if (role.kind == kLayerWeight && is_designed && has_part(tensor.name, {"buffer"}) && named == kConstant) {
      return evidence.add(kSuggestion, kConstant, "a fixed filter, and named as a buffer");
    }
    if (role.is_layers()) return evidence.add(kStructure, kParameter, role.description);
    if (tensor.meaning == Meaning::kVariable) return;
    const bool is_array = !tensor.value().shape().empty();
    if (!roles_.has_layers() && role.kind > kAdjustable && exporter_.kind() == Exporter::Kind::kUnknown &&
        named != kConstant && (is_array || !has_arrays_)) {
      const bool is_clear = candidates_ == 1 || (is_array && !tensor.is_generated);
      return evidence.add(is_clear ? kStructure : kSuggestion, kParameter, "in a model that has no layer to learn");
    }
    // Only a module's own tensors are ever learnt where others have literals.
    const bool is_modules = tensor.meaning == Meaning::kState;
    const bool is_named = !tensor.is_generated && named == kParameter;
    if (pattern == Pattern::kMask) return evidence.add(kProof, kConstant, "a mask");
    if (role.kind == kAdjustable && !is_modules) return evidence.add(kProof, kConstant, role.description);
    if (tensor.value().size() == 1 && !is_modules && !is_named) {
      return evidence.add(kProof, kConstant, "a literal beside elementwise arithmetic");
    }
    if (tensor.is_generated && role.kind == kFiller && pattern == Pattern::kStart && !is_modules) {
      return evidence.add(kProof, kConstant, role.description);
    }
    if (tensor.is_generated && role.kind == kStandardizer && !role.follows_layer) {
      return evidence.add(kStructure, kConstant, "it standardizes the input");
    }
    if (!tensor.is_inside() || is_designed) evidence.add(kSuggestion, kConstant, place_of(tensor));
    const bool decodes = role.follows_layer && !role.precedes_layer && role.kind != kBranchScale;
    if (!decodes || !is_modules) evidence.add(kSuggestion, kParameter, place_of(tensor));
  }

  void add_hints(Case& tensor) const {
    Evidence<bool>& evidence = tensor.evidence;
    const Role& role = tensor.role;
    const std::optional<bool> named = is_parameter_name(tensor.name);
    // The generated name of a layer's weight may be that of any node.
    const bool is_borrowed = tensor.is_generated && (role.is_layers() || tensor.meaning == Meaning::kVariable);
    if (named && !is_borrowed) {
      evidence.add(kHint, *named, *named ? kNamedAsParameter : "it is named as a constant");
    }
    if (role.kind == kBranchScale && has_part(tensor.name, {"scale"}))
      evidence.add(kHint, kParameter, role.description);
    if (has_fixed_statistics(tensor.name))
      evidence.add(kDoubt, kConstant, "its layer has statistics that nothing updates");
    if (role.kind == kLayerVector) return;

    // A table of relative positions is gathered from a few learnt numbers, and a layer's weights may be quantized.
    Pattern pattern = pattern_of(tensor.value());
    if (pattern == Pattern::kRepeating && (role.kind == kAddend || role.is_layers() || !tensor.is_generated))
      pattern = Pattern::kIrregular;
    if (pattern == Pattern::kIrregular || pattern == Pattern::kStart) {
      // PyTorch's frozen batch norms fold into a scale and a shift that look learnt.
      const bool may_be_frozen = role.kind == kStandardizer || (role.kind == kAffine && exporter_.is_pytorch());
      const bool looks_learnt = pattern == Pattern::kIrregular && tensor.is_inside() && !may_be_frozen;
      if (tensor.is_generated && tensor.value().size() > 1 && (looks_learnt || role.kind == kBranchScale)) {
        evidence.add(kHint, kParameter, onnx::describe(pattern));
      }
    } else if (pattern != Pattern::kRound || (!role.is_layers() && named != kParameter && roles_.has_layers())) {
      // A table of positions may start as sinusoids, and be learnt all the same.
      const bool may_be_start = !tensor.is_generated || role.is_layers() ||
                                (pattern == Pattern::kWave && role.kind == kAddend && role.precedes_layer);
      evidence.add(may_be_start ? kDoubt : kHint, kConstant, onnx::describe(pattern));
    }
  }

  // As the weight and bias of a frozen batch norm have, which are buffers.
  bool has_fixed_statistics(const std::string& name) const {
    const auto variance = role_of_.find(name.substr(0, name.rfind('.') + 1) + "running_var");
    return variance != role_of_.end() && variance->second.kind != kStatistic;
  }

  static std::string place_of(const Case& tensor) {
    const Role& role = tensor.role;
    if (role.is_layers() || (!role.follows_layer && !role.precedes_layer)) return role.description;
    return strf("{}, {}", role.description,
                tensor.is_inside()   ? "between layers"
                : role.follows_layer ? "after the last layer"
                                     : "before the first layer");
  }

  static Names doubts_about(const Case& tensor) {
    Names doubts = tensor.evidence.reasons();
    std::erase(doubts, place_of(tensor));
    std::erase(doubts, kNamedAsParameter);
    if (tensor.meaning == Meaning::kState && !tensor.role.is_layers())
      doubts.emplace_back("the exporter writes buffers as it writes parameters");
    return doubts;
  }

  void add_names(const Provenance& provenance, const Metadata& metadata, Parameter& parameter) const {
    std::set<std::string> former;
    std::set<std::string> users;
    if (provenance.kind == Provenance::Kind::kParameter) former.insert(provenance.name);
    for (const Use& use : chain(uses_.direct(parameter.name), uses_.of(parameter.name))) {
      users.insert(use.node->label());
      // What was merged with it, or tied to it.
      if (use.is({"Identity", "Transpose"})) former.insert(use.node->outputs.begin(), use.node->outputs.end());
      const std::string path = module_path(*use.node);
      if (!path.empty()) users.insert({path, path + "." + use.node->op_type});
    }
    users.insert(former.begin(), former.end());
    parameter.aliases.assign(users.begin(), users.end());
    if (metadata.contains(kMergedIntoKey)) former.insert(metadata.at(kMergedIntoKey));
    former.erase(parameter.name);
    parameter.former_names.assign(former.begin(), former.end());
  }

  void add_layout(const Tensor& value, Parameter& parameter) const {
    const std::string& name = parameter.name;
    const UseList uses = uses_.of(name);
    const auto is_input = [&](int64_t input, std::initializer_list<std::string_view> operators) {
      return std::ranges::any_of(uses, [&](const Use& use) { return use.input == input && use.is(operators); });
    };
    const size_t rank = value.shape().size();
    parameter.is_matrix = rank == 2 ? !is_input(0, {"Gather"}) : rank > 2 && is_input(1, {"Conv", "ConvTranspose"});
    // Both exporters fold a linear layer's Transpose into its weight, which then loses its name.
    const bool was_folded = exporter_.is_pytorch() && (name.starts_with("onnx::MatMul") || name.starts_with("val_"));
    parameter.is_transposed = rank == 2 && was_folded && is_input(1, {"MatMul"});
  }

  const Model& model_;
  Uses uses_;
  Roles roles_;
  Exporter exporter_;
  Record record_;
  PyTorchRecord pytorch_;
  Inquiry inquiry_;
  std::map<std::string, Role> role_of_;
  std::set<std::string> unnamed_;     // biases and scales that have nothing but the graph to speak for them
  int64_t candidates_ = 0;            // tensors that the graph computes with, and so could train
  bool has_arrays_ = false;           // among the candidates
  bool names_weights_apart_ = false;  // whether the exporter's names tell weights from literals
};

}  // namespace

std::vector<Parameter> find_parameters(const Model& model) {
  ParameterFinder finder(model);
  std::vector<Parameter> parameters;
  for (const auto& [name, initializer] : model.graph.initializers) {
    if (is_float(initializer.value.dtype())) parameters.push_back(finder.describe(name, initializer));
  }
  finder.follow_weights(parameters);
  return parameters;
}

}  // namespace gradloom::onnx
