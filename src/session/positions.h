// Which positions of a sequence a loss counts, and whose label each is to predict.
#pragma once

#include "data/samples.h"
#include "gradloom/learning.h"
#include "ir/builder.h"
#include "onnx/evidence/inquiry.h"

namespace gradloom {

struct Positions {
  std::string mask;  // the array that shows the padding, if there is one
  bool pads_with_zero = true;
  bool shifts_labels = false;
  bool labels_are_next = false;  // the data has them shifted already, so each belongs to the position after its own

  // The target as the loss is to read it, and which of its positions count. That is empty if all do.
  std::pair<Value, Value> apply(Value target, Value mask_values, int64_t ignore_index) const;
};

// `model` takes the `arrays` with their samples first, and `output_rank` is 0 if it is not known.
Positions find_positions(const onnx::Model& model, const Loss& loss, int64_t output_rank,
                         const data::NamedSamples& arrays, onnx::Inquiry& inquiry);

}  // namespace gradloom
