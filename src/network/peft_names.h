// Between an adapter in a model file's names and layouts, and the same adapter in those of PyTorch's module.
#pragma once

#include "files/peft.h"
#include "onnx/format/model.h"

namespace gradloom {

// Whether the adapter is in PEFT's names, and must go through from_peft.
bool has_peft_names(const Arrays& adapter, const onnx::Model& model);

// Both fail, with its name, on a tensor that has no counterpart, or whose counterpart would compute something else.
Arrays from_peft(const Arrays& adapter, const onnx::Model& model);
PeftAdapter to_peft(const Arrays& adapter, const onnx::Model& model);

}  // namespace gradloom
