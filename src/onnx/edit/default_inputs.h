// The inputs that data may leave out: those with an initializer, and those of an exported transformer that PyTorch
// would let its caller omit.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// Whether it has an input of this name, with or without an initializer.
bool takes(const GraphDef& graph, const std::string& name);

// Makes each input that has an initializer an ordinary input if it is `given`, and else an initializer, whatever an
// earlier call made of it. A model is written with none given.
void override_initializers(Model& model, const Names& given);

// Calls override_initializers, and replaces each input of a transformer that is not `given` by nodes that compute its
// default from the shape of `input_ids`. Returns what each became, in words.
Names bind_default_inputs(Model& model, const std::set<std::string>& given);

// For a caller that needs only the logits: attention with a window keeps all its keys, as any other does.
void keep_whole_cache(Model& model);

}  // namespace gradloom::onnx
