#include "onnx/evidence/source_names.h"

#include "onnx/edit/layers.h"
#include "onnx/evidence/exporter.h"
#include "onnx/evidence/pytorch.h"
#include "onnx/format/file.h"

namespace gradloom::onnx {
namespace {

// These two give the parts of a path before and after its last dot.
std::string parent_in(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}
std::string leaf_in(const std::string& path) { return path.substr(path.rfind('.') + 1); }

bool is_lora_factor(const std::string& name) { return has_part(name, {".lora_A.", ".lora_B."}); }

// The TorchScript exporter numbers the later calls of a module, as in "fc_1".
bool is_later_call(const std::string& path, const std::string& first) {
  return std::ranges::equal(words_of(path, "."), words_of(first, "."), [](const auto& step, const auto& own) {
    return step == own || (step.starts_with(own) && replace_numbers(step.substr(own.size()), "#") == "_#");
  });
}

// ONNX Runtime GenAI's builder calls a weight "model.layers.0.attn.q_proj.MatMul.weight".
bool is_from_genai(const Model& model) {
  return std::ranges::any_of(model.graph.initializers, [](const auto& entry) {
    return has_part(entry.first, {".MatMul.weight", ".MatMulNBits.qweight", ".DequantizeLinear.qweight"});
  });
}

void undo_genai(SourceName& name) {
  Names steps = words_of(name.module, ".");
  const bool is_projection = std::erase(steps, "MatMul") + std::erase(steps, "Add") > 0 || name.is_layer;
  std::ranges::replace(steps, std::string("attn"), std::string("self_attn"));
  name.module = join(steps, ".");
  if (name.module.ends_with("qkv_proj")) name.doubt = "the file's builder joins q_proj, k_proj and v_proj in it";
  if (!is_projection && !name.module.ends_with("embed_tokens")) name.doubt = "the file's builder may have changed it";
}

class SourceNamer {
 public:
  explicit SourceNamer(const Model& model) : model_(model), uses_(model), exporter_(model), pytorch_(model) {
    for (const auto& [name, initializer] : model.graph.initializers) {
      if (!keeps_its_name(name)) continue;
      for (const Use& use : uses_.direct(name)) learn_scopes(module_path(*use.node), parent_in(name));
    }
    has_folded_norms_ = std::ranges::any_of(pytorch_.lost_parameters(model), [&](const std::string& name) {
      return pytorch_.lists(parent_in(name) + ".running_var");
    });
  }

  std::vector<SourceName> run() {
    std::set<std::string> done;
    for (const LayerWeight& weight : find_layer_weights(model_)) {
      if (!is_lora_factor(weight.name)) add_layers(weight);
      if (!weight.has_other_uses) done.insert(weight.name);
    }
    for (const auto& [name, initializer] : model_.graph.initializers) {
      if (!done.contains(name) && !is_lora_factor(name) && is_float(initializer.value.dtype())) add_other(name);
    }
    doubt_compound_modules();
    const bool is_genai = is_from_genai(model_);
    for (SourceName& name : names_) {
      if (name.doubt.empty() && folded_.contains(name.tensor)) name.doubt = "the exporter folded a BatchNorm into it";
      if (is_genai) undo_genai(name);
    }
    return names_;
  }

 private:
  bool keeps_its_name(const std::string& name) const {
    if (!pytorch_.empty()) return pytorch_.lists(name);
    if (has({"weight", "bias", "running_mean", "running_var"}, leaf_in(name))) return true;
    return exporter_.is_pytorch() && !exporter_.is_generated(name) && !has_part(name, {".weight", ".bias"});
  }

  // A node's name leaves out each module that was passed by without a call. A parameter's name has them all.
  void learn_scopes(std::string scope, std::string module) {
    for (; !scope.empty() && leaf_in(scope) == leaf_in(module); scope = parent_in(scope), module = parent_in(module)) {
      modules_by_scope_.emplace(scope, module);
    }
  }

  std::string module_around(const NodeDef& node) const {
    std::string path = module_path(node);
    for (std::string scope = path; !scope.empty(); scope = parent_in(scope)) {
      if (modules_by_scope_.contains(scope)) return modules_by_scope_.at(scope) + path.substr(scope.size());
    }
    return path;
  }

  std::string module_of_bias(const std::string& product) const {
    const UseList next = uses_.direct(product);
    if (next.size() != 1 || !next[0].is({"Add"}) || next[0].node->outputs.empty()) return "";
    const std::string bias = uses_.stored(next[0].other());
    if (bias.ends_with(".bias")) return parent_in(bias);
    return next[0].node->metadata.contains(kBranchOf) ? module_of_bias(next[0].node->outputs[0]) : "";
  }

  // ONNX Runtime's quantizers drop a node's metadata, but only add to the weight's name, and leave its record behind.
  std::string recorded_name(const LayerWeight& weight) const {
    const std::string& name = weight.name;
    const std::string original =
        name.substr(0, std::min({name.find("_Q"), name.find("_DQ"), name.find("_Bnb4"), name.find("_quantized")}));
    const bool is_replaced = original != name && records_.contains(original);
    return pytorch_.of(original, is_replaced ? records_.at(original) : model_.graph.initializers.at(name).metadata)
        .name;
  }

  // The node knows best, since a shared weight is named after only one of its modules.
  std::string module_applying(const LayerWeight& weight, const Layer& layer) const {
    if (std::string module = module_around(*layer.use.node); !module.empty()) return module;
    const std::string own = recorded_name(weight);
    const std::string& name = own.empty() ? weight.name : own;
    const bool is_named = leaf_in(name).starts_with("weight") && !weight.has_other_uses;
    return is_named ? parent_in(name) : module_of_bias(layer.result);
  }

  // Folding leaves a convolution without its weight's name, or a node without the record of its call.
  bool is_folded(const LayerWeight& weight, const NodeDef& node) const {
    if (pytorch_.empty()) return weight.name.starts_with("onnx::Conv");
    return has_folded_norms_ && is_any(node, {"Conv", "ConvInteger", "Gemm"}) && torch_call(node).result.empty();
  }

  // A Linear holds [outputs, inputs], and GPT-2's Conv1D the transpose. An exporter that transposes a weight gives it
  // another name, but ONNX Runtime's quantizer keeps the name where it makes a MatMul of a Gemm.
  static std::optional<bool> was_transposed(const SourceName& name, const NodeDef& node) {
    if (!name.has_inputs_first) return false;
    if (!name.tensor.starts_with(name.path())) return true;
    return name.tensor == name.path() && !node.name.ends_with("_MatMul") ? std::optional(false) : std::nullopt;
  }

  void add_layers(const LayerWeight& weight) {
    std::map<std::string, const Layer*> layers;  // a module's first call comes before its later ones
    for (const Layer& layer : weight.layers) layers.emplace(module_applying(weight, layer), &layer);
    if (layers.contains("")) return;
    for (const auto& [module, layer] : layers) {
      if (const std::string& first = layers.begin()->first; module != first && is_later_call(module, first)) continue;
      const NodeDef& node = *layer->use.node;
      SourceName name = {.tensor = weight.name, .module = module, .field = "weight", .is_layer = true};
      name.has_inputs_first = weight.shape.size() == 2 && (layer->use.input == 1) != layer->is_transposed;
      name.is_transposed = was_transposed(name, node);
      names_.push_back(name);
      if (is_folded(weight, node)) folded_.insert({weight.name, input_of(node, 2)});
    }
  }

  // Such a module, as MultiheadAttention is, multiplies by weights that are not those of a layer of its name.
  void doubt_compound_modules() {
    std::multiset<std::string> owners;
    for (const SourceName& name : names_) {
      if (name.field != "weight") continue;
      for (std::string module = name.module; !module.empty(); module = parent_in(module)) owners.insert(module);
    }
    for (SourceName& name : names_) {
      if (!name.is_layer) continue;
      if (owners.count(name.module) > 1) name.doubt = "that module has several weights, so it is no plain layer";
      if (pytorch_.lists(parent_in(name.module) + ".in_proj_weight")) name.doubt = "MultiheadAttention never calls it";
    }
  }

  void add_other(const std::string& tensor) {
    std::set<std::string> paths;
    for (const Use& use : uses_.of(tensor)) {
      const bool is_table = use.is({"Gather"}) && use.input == 0 && leaf_in(tensor).starts_with("weight");
      const std::string module = is_table ? module_around(*use.node) : "";
      const auto is_first_call = [&](const std::string& path) { return is_later_call(module, parent_in(path)); };
      if (!module.empty() && std::ranges::none_of(paths, is_first_call)) paths.insert(module + ".weight");
    }
    // A module may also index a table that belongs to a child of its own.
    const auto is_above = [&](const std::string& path) { return parent_in(tensor).starts_with(parent_in(path) + "."); };
    if (keeps_its_name(tensor) && (paths.empty() || std::ranges::any_of(paths, is_above))) paths = {tensor};
    for (const std::string& path : paths) names_.push_back({tensor, parent_in(path), leaf_in(path)});
  }

  const Model& model_;
  Uses uses_;
  Exporter exporter_;
  PyTorchRecord pytorch_;
  std::map<std::string, Metadata> records_ = tensor_metadata(model_);
  bool has_folded_norms_ = false;
  std::map<std::string, std::string> modules_by_scope_;
  std::set<std::string> folded_;
  std::vector<SourceName> names_;
};

}  // namespace

std::vector<SourceName> find_source_names(const Model& model) { return SourceNamer(model).run(); }

}  // namespace gradloom::onnx
