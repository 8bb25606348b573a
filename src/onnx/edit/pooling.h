// What a bare encoder lacks: one vector for a whole text, and a layer on top of that.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// What sentence-transformers calls that vector.
constexpr const char* kEmbeddingName = "sentence_embedding";

// Adds a first output, which is the mean of the `tokens`, [samples, positions, width], or with `takes_first` the first.
// `mask` is the input that is 0 at padding, or empty.
void add_pooling(Model& model, const std::string& tokens, int64_t width, const std::string& mask, bool takes_first);

// Makes a fresh linear layer on the `vector`, [samples, width], the model's one output. Returns its parameters' names.
Names append_head(Model& model, const std::string& vector, int64_t width, int64_t classes, std::uint64_t seed);

}  // namespace gradloom::onnx
