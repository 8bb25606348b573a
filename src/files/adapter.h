// An adapter as named arrays: MODULE.lora_A.weight and MODULE.lora_B.weight for each layer, the alphas, and any other
// tensor that was trained.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace gradloom {

// What follows a module's name in its keys.
constexpr const char* kFactorA = ".lora_A.weight";
constexpr const char* kFactorB = ".lora_B.weight";
constexpr const char* kOwnAlpha = ".lora_alpha";
// The alpha of the layers that have none of their own.
constexpr const char* kAlpha = "lora_alpha";

// The modules that have a factor A.
std::vector<std::string> adapted_modules(const Arrays& adapter);
// A layer's scale is this over its rank. If the adapter has none, the scale is 1.
std::optional<double> stored_alpha(const Arrays& adapter, const std::string& module);
// None if the module has no factor that tells.
std::optional<int64_t> stored_rank(const Arrays& adapter, const std::string& module);

// Whether an adapter that is written under this name is one file, and not a folder for PEFT.
bool is_one_file(const std::string& path);

}  // namespace gradloom
