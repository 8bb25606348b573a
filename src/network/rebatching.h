// Importing a model for one batch size, to run it at another.
#pragma once

#include "compile/compiler.h"
#include "onnx/import/import.h"

namespace gradloom {

struct Rebatching {
  onnx::Names inputs;    // those with samples along axis 0
  int64_t imported = 0;  // the batch size to import for
  int64_t samples = 0;   // that of the request's values
  Value first_sample;    // an i64 scalar: where these samples begin in the whole batch
  // If set, a model that cannot be proved to treat each sample alone runs on whole batches of the imported size, where
  // those make up the samples, and this is told why.
  std::function<void(const std::string& reason)> on_repeating;
  // If set, sums over the samples are marked, for `settle_sums`. These are the outputs that are losses.
  std::optional<onnx::Names> losses;
  int64_t whole = 0;  // the samples that a marked mean is over
};

// As onnx::import_model. Fails, naming the node, where the batch cannot be followed.
onnx::Imported import_rebatched(Builder& builder, const onnx::Model& model, const onnx::ImportRequest& request,
                                const Rebatching& rebatching, Compiler& compiler);

}  // namespace gradloom
