#include "files/peft.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/os/atomic_file.h"
#include "data/byte_stream.h"
#include "store/safetensors.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;
// The first pattern that matches a module counts, so the order must be kept.
using Json = nlohmann::ordered_json;

constexpr int64_t kMaxConfigBytes = 1 << 24;
// Where PEFT keeps the layer that it has put factors beside.
constexpr std::string_view kBaseLayer = ".base_layer";

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Any other setting must be switched off, so that one which PEFT gains later is refused too.
bool is_understood(const std::string& key, const Json& value) {
  // The other ways to start, such as PiSSA's, take something out of the model's own weights.
  if (key == "init_lora_weights") {
    return !value.is_string() || is_among(value, {"gaussian", "eva", "orthogonal", "nora"});
  }
  const bool is_read = is_among(key, {"peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora"});
  const bool shows_in_tensors = is_among(key, {"target_modules", "exclude_modules", "layers_to_transform",
                                               "layers_pattern", "modules_to_save", "bias", "fan_in_fan_out"});
  const bool describes = is_among(
      key, {"auto_mapping", "base_model_name_or_path", "revision", "task_type", "peft_version", "inference_mode"});
  const bool serves_training = is_among(key, {"lora_dropout", "runtime_config", "eva_config", "corda_config",
                                              "astra_config", "lora_ga_config", "loftq_config"});
  const bool serves_another = is_among(key, {"megatron_core", "qalora_group_size"});
  return is_read || shows_in_tensors || describes || serves_training || serves_another;
}

// As PEFT's get_pattern_key does it.
bool matches_module(const std::string& pattern, const std::string& module) {
  const std::string whole = strf(R"((.*\.)?({})$)", pattern);
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  check(code != nullptr, "its pattern '{}' is no regular expression", pattern);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> found(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  const int result =
      pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0, found.get(), nullptr);
  check(result >= PCRE2_ERROR_NOMATCH, "its pattern '{}' takes too long to match", pattern);
  return result >= 0;
}

class PeftConfig {
 public:
  explicit PeftConfig(const std::string& path) {
    const File file(path);
    check(file.size() <= kMaxConfigBytes, "it is too large to be a configuration");
    // No setting nests deeply, and printing one that did would overflow the stack.
    const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      check(depth < 32, "it is nested too deeply to be a configuration");
      return true;
    };
    values_ = Json::parse(read_part(file, 0, file.size()), is_shallow, false);
    check(values_.is_object(), "it is no JSON object");
    check(at("peft_type") == "LORA", "its peft_type is {:.80}; only LORA is supported", at("peft_type").dump());
    for (const auto& [key, value] : values_.items()) {
      check(value.empty() || value == false || is_understood(key, value),
            "it sets {} to {:.80}, which is not supported; merge the adapter in PEFT, and export that model", key,
            value.dump());
    }
    check(at("use_rslora").is_null() || at("use_rslora").is_boolean(), "its use_rslora is neither true nor false");
  }

  double rank_of(const std::string& module) const { return number_for(module, "r", "rank_pattern"); }

  // Rank-stabilized LoRA divides by the root of the rank, which is the same as having a greater alpha.
  double alpha_of(const std::string& module) const {
    const double alpha = number_for(module, "lora_alpha", "alpha_pattern");
    return at("use_rslora") == true ? alpha * std::sqrt(rank_of(module)) : alpha;
  }

 private:
  Json at(const char* key) const { return values_.value(key, Json()); }

  double number_for(const std::string& module, const char* key, const char* exceptions) const {
    const auto number = [](const char* name, const Json& value) {
      check(value.is_number(), "its {} has {:.80}; expected a number", name, value.dump());
      return value.get<double>();
    };
    const Json patterns = at(exceptions);
    check(patterns.is_null() || patterns.is_object(), "its {} is no JSON object", exceptions);
    for (const auto& [pattern, value] : patterns.items()) {
      if (matches_module(pattern, module)) return number(exceptions, value);
    }
    return number(key, at(key));
  }

  Json values_;
};

// The name that a tensor has without PEFT's wrappers.
std::string unwrapped(std::string key) {
  if (key.starts_with(kPeftPrefix)) key.erase(0, kPeftPrefix.size());
  const size_t base = key.rfind(kBaseLayer);
  if (base != std::string::npos && base + kBaseLayer.size() == key.rfind('.')) key.erase(base, kBaseLayer.size());
  for (const std::string_view copy : {".modules_to_save.default.", ".modules_to_save."}) {
    if (const size_t at = key.find(copy); at != std::string::npos) key.replace(at, copy.size(), ".");
  }
  return key;
}

// With bias="all", PEFT also stores a saved module's biases a second time, and those of the original that it replaces.
Arrays tensors_in_use(const Arrays& stored) {
  Arrays arrays;
  for (const auto& [key, value] : stored) {
    if (key.find(".original_module.") != std::string::npos) continue;
    const std::string name = unwrapped(key);
    const bool is_factor = name.ends_with(kFactorA) || name.ends_with(kFactorB);
    check(is_factor || ("." + name).find(".lora_") == std::string::npos,
          "it has '{}', which is not supported; only the factors of linear layers and convolutions are", name);
    check(identical(arrays.emplace(name, value).first->second, value), "it has two values for '{}'", name);
  }
  for (const std::string& module : adapted_modules(arrays)) {
    check(arrays.contains(module + kFactorB), "it has '{}{}' without its other factor", module, kFactorA);
  }
  check(!adapted_modules(arrays).empty(), "it holds no LoRA factors");
  return arrays;
}

// PEFT declares alpha an integer, and other readers of the format may insist on that.
Json plain_number(double value) {
  return value == std::round(value) && std::abs(value) < 1e15 ? Json(static_cast<int64_t>(value)) : Json(value);
}

Json config_for(const PeftAdapter& adapter, bool has_biases) {
  const std::vector<std::string> modules = adapted_modules(adapter.arrays);
  Json config = {{"peft_type", "LORA"}, {"rank_pattern", Json::object()}, {"alpha_pattern", Json::object()}};
  for (const std::string& module : modules) {
    const auto put = [&](const char* key, const char* exceptions, const Json& value) {
      if (!config.contains(key)) config[key] = value;
      if (config[key] != value) config[exceptions]["^" + module] = value;
    };
    const auto rank = static_cast<double>(adapter.arrays.at(module + kFactorA).shape()[0]);
    put("r", "rank_pattern", plain_number(rank));
    put("lora_alpha", "alpha_pattern", plain_number(stored_alpha(adapter.arrays, module).value_or(rank)));
  }
  config["fan_in_fan_out"] = adapter.fan_in_fan_out;
  config["bias"] = has_biases ? "all" : "none";
  config["modules_to_save"] = adapter.modules_to_save.empty() ? Json() : Json(adapter.modules_to_save);
  config["target_modules"] = modules;
  return config;
}

}  // namespace

void refuse_pickle(const std::string& path) {
  fail("{} is a pickle, which gradloom does not read; load the adapter in PEFT, and save it again as safetensors",
       path);
}

Arrays read_peft_folder(const std::string& folder) {
  const std::string config_path = fs::path(folder) / kPeftConfig;
  const std::string tensors_path = fs::path(folder) / kPeftTensors;
  const std::string pickle_path = fs::path(folder) / kPeftPickle;
  std::error_code error;
  check(fs::exists(config_path, error), "{} has no {}, so it is no adapter of PEFT's", folder, kPeftConfig);
  const PeftConfig config = with_context(config_path, [&] { return PeftConfig(config_path); });
  if (!fs::exists(tensors_path, error) && fs::exists(pickle_path, error)) refuse_pickle(pickle_path);
  const Arrays stored = data::read_safetensors(tensors_path).arrays;
  Arrays arrays = with_context(tensors_path, [&] { return tensors_in_use(stored); });

  Arrays adapter;
  with_context(config_path, [&] {
    for (const std::string& module : adapted_modules(arrays)) {
      const auto rank = static_cast<double>(stored_rank(arrays, module).value_or(0));
      check(rank == config.rank_of(module), "it gives '{}' the rank {}, but the factors have the rank {}", module,
            config.rank_of(module), rank);
      const Tensor alpha = filled({DType::kF64, {}}, config.alpha_of(module));
      if (!identical(adapter.emplace(kAlpha, alpha).first->second, alpha)) arrays[module + kOwnAlpha] = alpha;
    }
  });
  for (const auto& [name, value] : arrays) adapter[strf("{}{}", kPeftPrefix, name)] = value;
  return adapter;
}

void write_peft_folder(const std::string& folder, const PeftAdapter& adapter) {
  data::Safetensors content = {.metadata = {{"format", "pt"}}};
  bool has_biases = false;
  for (const auto& [name, value] : adapter.arrays) {
    if (name == kAlpha || name.ends_with(kOwnAlpha)) continue;
    const size_t dot = std::min(name.rfind('.'), name.size());
    const std::string module = name.substr(0, dot);
    const std::string_view wrapper = adapter.arrays.contains(module + kFactorA) ? kBaseLayer : "";
    content.arrays[strf("{}{}{}{}", kPeftPrefix, module, wrapper, name.substr(dot))] = value;
    has_biases |= name.ends_with(".bias") && std::ranges::count(adapter.modules_to_save, module) == 0;
  }
  const std::string config_path = fs::path(folder) / kPeftConfig;
  AtomicFile config(config_path);
  config.write(config_for(adapter, has_biases).dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  // The old adapter stays whole until both new files are written, and its configuration then goes first.
  data::write_safetensors(fs::path(folder) / kPeftTensors, content, [&] {
    std::error_code error;
    fs::remove(destination_of(config_path), error);
    check(!error, "cannot replace {}: {}", config_path, error.message());
  });
  config.commit();
}

}  // namespace gradloom
