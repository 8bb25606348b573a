// Which positions of a sequence a loss counts, and whose label each is to predict.
#pragma once

#include "ir/builder.h"
#include "network/padding.h"

namespace gradloom {

struct Positions {
  Padding padding;
  int64_t axis = 1;    // of the target
  std::string tokens;  // the input that the labels repeat, if there is one
  bool shifts_labels = false;
  bool labels_are_next = false;  // the data has them shifted already, so each belongs to the position after its own

  // The target as the loss is to read it, and which of its positions count. That is empty if all do.
  std::pair<Value, Value> apply(const Loss& loss, Value target, Value mask) const;
  // Fails if other data, such as that for validation, has its labels the other way.
  void check_labels_of(const Loss& loss, const data::NamedSamples& arrays) const;
};

// `model` takes the `arrays` with their samples first, but for those that it takes `whole`. `output_rank` is 0 if it is
// not known.
Positions find_positions(const onnx::Model& model, const Loss& loss, int64_t output_rank,
                         const data::NamedSamples& arrays, const onnx::Names& whole, onnx::Inquiry& inquiry);

}  // namespace gradloom
