// The folder in which the PEFT library keeps a LoRA adapter.
#pragma once

#include "files/adapter.h"

namespace gradloom {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kPeftTensors = "adapter_model.safetensors";
constexpr const char* kPeftPickle = "adapter_model.bin";
// A key that begins so has the name and the layout that PyTorch's module gives the tensor, and not the model file's.
constexpr std::string_view kPeftPrefix = "base_model.model.";

struct PeftAdapter {
  Arrays arrays;                             // under the module's names, without the prefix
  std::vector<std::string> modules_to_save;  // of which `arrays` holds every tensor
  bool fan_in_fan_out = false;               // whether the adapted modules hold their weights as [inputs, outputs]
};

// All keys but the common alpha have the prefix, and the alphas give each layer the scale that the configuration does.
// Fails on whatever else would make PEFT compute something other than W + scale B A.
Arrays read_peft_folder(const std::string& folder);
// The folder must exist. However the process ends, no configuration is left beside tensors that it does not describe.
void write_peft_folder(const std::string& folder, const PeftAdapter& adapter);

[[noreturn]] void refuse_pickle(const std::string& path);

}  // namespace gradloom
