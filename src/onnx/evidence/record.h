// What gradloom.export writes into a model's metadata. docs/exporting.md has the format.
#pragma once

#include "onnx/format/model.h"

namespace gradloom::onnx {

// In an initializer's metadata: that it is a parameter, whatever it looks like. The model builder writes this.
constexpr const char* kParameterKey = "gradloom.parameter";

// All its fields are empty for a model that has no record.
struct Record {
  // Fails if it is damaged, or of a later version.
  explicit Record(const Model& model);

  std::map<std::string, bool> parameters;  // by name: whether it trains
  // Whether the file still has each of those, so that no optimizer has folded one into another tensor.
  bool is_whole = false;
  Names detached;
  std::map<std::string, int64_t> padding_rows;  // by the output of a Gather
  std::map<std::string, std::optional<int64_t>> sample_axes;
};

}  // namespace gradloom::onnx
