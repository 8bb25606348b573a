// Importing a language model for rows that hold several sequences each.
#pragma once

#include "compile/compiler.h"
#include "dataset/texts.h"
#include "onnx/import/import.h"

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

}  // namespace gradloom
