// ONNX to IR. The importer is a partial evaluator: shapes are known, so shape arithmetic, sequences, functions and
// branches on constants are resolved here and never reach the graph.
#pragma once

#include <functional>

#include "ir/builder.h"
#include "onnx/format/model.h"

namespace gradloom::onnx {

// How the operators that have a training form and an inference form behave.
enum class Form : std::uint8_t {
  kAsSpecified,  // as the file says, and exactly as ONNX defines
  kAsExported,   // as the file says, with PyTorch's update of the running statistics
  kTraining,
  kInference,
};

struct ImportRequest {
  // The model's inputs, and the initializers that can change. The other initializers become constants.
  std::map<std::string, Value> values;
  Names outputs;  // any tensors of the top-level graph
  Value key;      // for randomness
  // The graph will be re-batched for this many times the samples, which a batch's statistics are then taken over.
  double batch_scale = 1;
  Form batch_norm = Form::kAsSpecified;
  Form dropout = Form::kAsSpecified;
  // With Form::kAsExported: the running means of further layers that use the batch's statistics.
  std::set<std::string> trained_means;
  Names stop_gradient;  // tensors of the top-level graph
  // Asked for the contents of one of the builder's inputs when a shape depends on them. The graph is then good for
  // those contents alone. It fails if the input cannot be fixed.
  std::function<Tensor(Value input)> specialize;
};

struct Imported {
  Values outputs;
  // The next value of each running statistic that is in the request's `values`.
  std::map<std::string, Value> statistics;
};

// Adds what the requested outputs need to `builder`. If nodes cannot be imported, one error lists them all.
Imported import_model(Builder& builder, const Model& model, const ImportRequest& request);

}  // namespace gradloom::onnx
