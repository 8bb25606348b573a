// Importing a language model for rows that hold several sequences each.
#pragma once

#include "compile/compiler.h"
#include "dataset/texts.h"
#include "onnx/import/import.h"
#include "training/loss.h"

namespace gradloom {

// The arrays of a TextPart that only a packed one has.
struct PackedRows {
  int64_t longest;
  Value positions;
  Value wanted;
};

// Gives each output for the wanted tokens, as [rows, wanted, ...]. Fails with CannotPack if that could differ from
// running each sequence alone.
Values import_packed(const onnx::Model& model, const onnx::ImportRequest& request, const Texts& texts,
                     const PackedRows& packing, Compiler& compiler);

// As add_loss for such an output, on some tokens at a time. It is for evaluation, whose metrics would otherwise need
// all the logits at once. For training, the pass `chunk-logits` does that.
LossTerms measure_in_chunks(const Loss& loss, Value logits, Value target, const LossContext& context);

}  // namespace gradloom
