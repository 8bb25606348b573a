#include "network/peft_names.h"

#include "base/suggest.h"
#include "onnx/edit/layers.h"
#include "onnx/evidence/source_names.h"
#include "onnx/format/stored_value.h"

namespace gradloom {
namespace {

using onnx::SourceName;
using SourceNames = std::vector<SourceName>;

// What follows the module in a key of a layer's factors or alpha. It is empty for any other tensor.
std::string layer_suffix(const std::string& key) {
  for (const char* suffix : {kFactorA, kFactorB, kOwnAlpha}) {
    if (key.ends_with(suffix)) return suffix;
  }
  return "";
}

std::string without_suffix(const std::string& key) { return key.substr(0, key.size() - layer_suffix(key).size()); }

template <class Test>
SourceNames names_where(const SourceNames& names, const Test& test) {
  SourceNames found;
  std::ranges::copy_if(names, std::back_inserter(found), test);
  return found;
}

SourceNames names_of_tensor(const SourceNames& names, const std::string& tensor) {
  return names_where(names, [&](const SourceName& name) { return name.tensor == tensor; });
}

// The one module that multiplies by this weight. PEFT has factors for each module, and gradloom for each weight.
SourceName layer_of(const SourceNames& names, const std::string& weight) {
  const SourceNames layers = names_where(names_of_tensor(names, weight), std::mem_fn(&SourceName::is_layer));
  check(!layers.empty(), "the file does not tell which module its weight '{}' belongs to", weight);
  check(layers.size() == 1, "'{}' and '{}' share one weight, which --untie '{}' would undo", layers[0].module,
        layers.back().module, weight);
  check(layers[0].doubt.empty(), "'{}' cannot be adapted as in PEFT: {}", layers[0].module, layers[0].doubt);
  return layers[0];
}

// From the file's layout to the module's, or back.
Tensor in_other_layout(const Tensor& value, const SourceName& name) {
  check(name.doubt.empty(), "the file's '{}' is not the module's '{}': {}", name.tensor, name.path(), name.doubt);
  if (!name.is_transposed) fail("the file does not show whether its '{}' was transposed", name.tensor);
  return *name.is_transposed && value.shape().size() == 2 ? onnx::transposed(value) : value;
}

// The wrapper modules that only one side has. One of the two is empty.
struct Wrappers {
  std::string of_adapter;
  std::string of_model;

  std::string in_model(const std::string& name) const {
    return name.starts_with(of_adapter) ? of_model + name.substr(of_adapter.size()) : name;
  }
  bool operator==(const Wrappers&) const = default;
};

std::optional<std::string> prefix_before(const std::string& longer, const std::string& shorter) {
  if (longer != shorter && !longer.ends_with("." + shorter)) return std::nullopt;
  return longer.substr(0, longer.size() - shorter.size());
}

Wrappers find_wrappers(const onnx::Names& adapted, const onnx::Names& modules) {
  if (std::ranges::all_of(adapted, [&](const std::string& name) { return onnx::has(modules, name); })) return {};
  std::optional<Wrappers> found;
  std::string example;
  for (const std::string& name : adapted) {
    for (const std::string& module : modules) {
      const std::optional<std::string> theirs = prefix_before(name, module);
      const std::optional<std::string> ours = prefix_before(module, name);
      if (!theirs && !ours) continue;
      const Wrappers wrappers = {theirs.value_or(""), ours.value_or("")};
      check(!found || found == wrappers, "its names fit the model in two ways: {}, and '{}' as '{}'", example, name,
            module);
      found = wrappers;
      example = strf("'{}' as '{}'", name, module);
    }
  }
  return found.value_or(Wrappers());
}

class PeftReader {
 public:
  explicit PeftReader(const onnx::Model& model) : model_(model), names_(onnx::find_source_names(model)) {
    for (const onnx::LayerWeight& weight : onnx::find_layer_weights(model)) own_modules_[weight.name] = weight.module;
    for (const SourceName& name : names_) {
      paths_.push_back(name.path());
      if (name.is_layer) modules_.push_back(name.module);
    }
  }

  Arrays run(const Arrays& adapter) {
    check(!modules_.empty(), "the file does not tell which modules its layers belong to");
    Arrays given;
    for (const auto& [key, value] : adapter) {
      (key == kAlpha ? own_ : given)[key.substr(key.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0)] = value;
    }
    const Wrappers wrappers = find_wrappers(adapted_modules(given), modules_);
    for (const auto& [key, value] : given) {
      check(given_.emplace(wrappers.in_model(key), value).second, "two of its tensors fit '{}'", key);
    }
    for (const auto& [key, value] : given_) layer_suffix(key).empty() ? add_tensor(key, value) : add_factor(key, value);
    return own_;
  }

 private:
  void add_factor(const std::string& key, const Tensor& value) {
    const std::string module = without_suffix(key);
    const SourceNames found =
        names_where(names_, [&](const auto& one) { return one.is_layer && one.module == module; });
    if (found.empty()) fail("the model has no layer '{}' that can be adapted{}", module, suggest(module, modules_));
    const std::string& own = own_modules_.at(layer_of(names_, found[0].tensor).tensor);
    check(!model_.graph.initializers.contains(own + kFactorA), "the model has factors for '{}' already", module);
    own_[own + layer_suffix(key)] = value;
  }

  void add_tensor(const std::string& path, const Tensor& value) {
    const SourceNames found = names_where(names_, [&](const SourceName& one) { return one.path() == path; });
    if (found.empty()) fail("the model has no tensor that is known to be '{}'{}", path, suggest(path, paths_));
    for (const SourceName& name : found) {
      const Tensor& stored = model_.graph.initializers.at(name.tensor).value;
      check(is_float(stored.dtype()), "it replaces '{}', which the file has quantized", path);
      const Tensor& own = own_[name.tensor] = in_other_layout(value, name);
      // PEFT trains a copy of a module, so what was tied to the module keeps the old values.
      for (const SourceName& other : names_of_tensor(names_, name.tensor)) {
        const auto theirs = given_.find(other.path());
        const bool stays_tied = theirs == given_.end() ? identical(converted(own, stored.dtype()), stored)
                                                       : identical(in_other_layout(theirs->second, other), own);
        check(stays_tied, "it gives '{}' other values than '{}', which is tied to it; give --untie '{}'", path,
              other.path(), name.tensor);
      }
    }
  }

  const onnx::Model& model_;
  SourceNames names_;
  onnx::Names paths_;
  onnx::Names modules_;
  std::map<std::string, std::string> own_modules_;  // by weight
  Arrays given_;                                    // under the names that the model's source has
  Arrays own_;
};

// PEFT trains a whole copy of each module that it is told to save, and of any other whose name ends the same. Tensors
// that this does not suit are loaded in place all the same.
bool can_save_whole(const std::string& module, const SourceNames& names, const Arrays& arrays) {
  const auto is_in_the_way = [&](const SourceName& name) {
    if (name.module == module) return name.field != "weight" && name.field != "bias";
    return name.module.ends_with(module) || ("." + name.module).find("." + module + ".") != std::string::npos;
  };
  return !arrays.contains(module + kFactorA) && std::ranges::none_of(names, is_in_the_way);
}

}  // namespace

// A file that was exported from within PEFT has the prefix in its own names.
bool has_peft_names(const Arrays& adapter, const onnx::Model& model) {
  const auto has_prefix = [](const auto& entry) { return entry.first.starts_with(kPeftPrefix); };
  const auto has_factor = [&](const onnx::LayerWeight& weight) { return adapter.contains(weight.module + kFactorA); };
  return std::ranges::any_of(adapter, has_prefix) && std::ranges::none_of(onnx::find_layer_weights(model), has_factor);
}

Arrays from_peft(const Arrays& adapter, const onnx::Model& model) {
  return with_context("cannot apply the adapter", [&] { return PeftReader(model).run(adapter); });
}

PeftAdapter to_peft(const Arrays& adapter, const onnx::Model& model) {
  const SourceNames names = onnx::find_source_names(model);
  PeftAdapter peft;
  Arrays rest = adapter;
  const auto move = [&](const std::string& from, const std::string& to) {
    if (auto entry = rest.extract(from)) peft.arrays[to] = entry.mapped();
  };
  move(kAlpha, kAlpha);
  for (const onnx::LayerWeight& weight : onnx::find_layer_weights(model)) {
    if (!adapter.contains(weight.module + kFactorA)) continue;
    const SourceName layer = layer_of(names, weight.name);
    for (const char* suffix : {kFactorA, kFactorB, kOwnAlpha}) move(weight.module + suffix, layer.module + suffix);
    peft.fan_in_fan_out |= layer.has_inputs_first && layer.is_transposed == false;
  }
  for (const auto& [tensor, value] : rest) {
    const SourceNames found = names_of_tensor(names, tensor);
    check(!found.empty(), "the file does not tell what its module calls '{}'", tensor);
    for (const SourceName& name : found) {
      peft.arrays[name.path()] = in_other_layout(value, name);
      if (name.field == "weight" && can_save_whole(name.module, names, peft.arrays)) {
        peft.modules_to_save.push_back(name.module);
      }
    }
  }
  for (const SourceName& name : names) {
    if (!onnx::has(peft.modules_to_save, name.module) || peft.arrays.contains(name.path())) continue;
    peft.arrays[name.path()] = in_other_layout(model.graph.initializers.at(name.tensor).value, name);
  }
  return peft;
}

}  // namespace gradloom
