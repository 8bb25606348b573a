// Which axis of each input and output counts the samples. ONNX does not say, and it is not always the first.
#pragma once

#include "onnx/evidence/inquiry.h"
#include "onnx/evidence/trial.h"

namespace gradloom::onnx {

// The axis of a tensor that has no samples, and goes whole with every batch.
constexpr int64_t kNoSamples = -1;

using AxisOptions = std::map<std::string, std::optional<int64_t>>;

struct OutputAxis {
  int64_t axis = 0;
  bool is_merged = false;  // with another axis that comes before the samples, as in [time * samples, classes]
  Shape shape;             // in the trial

  bool is_first() const { return axis == 0 && !is_merged; }
};

// What is not listed has its samples on axis 0.
struct SampleAxes {
  std::map<std::string, int64_t> inputs;
  std::map<std::string, OutputAxis> outputs;
};

// `trial` is that of these tensors, if there is one.
SampleAxes find_sample_axes(const Model& model, const Names& tensors, const std::optional<Trial>& trial,
                            const ArrayViews& arrays, const AxisOptions& options, Inquiry& inquiry);

// The axis that counts the samples of an array for this input, whose own samples are on `axis`.
int64_t axis_of_array(const ArrayView& array, const Port& input, int64_t axis);
// The same for a target that is compared with this output.
int64_t axis_of_target(const ArrayView& array, const OutputAxis& output, int64_t samples);

// These make a model take an input, and give a tensor, with its samples first. The second returns the new tensor's
// name. `counted` is an input that has its samples first.
void take_samples_first(Model& model, const std::string& input, int64_t axis, int64_t rank);
std::string give_samples_first(Model& model, const std::string& tensor, const OutputAxis& output,
                               const std::string& counted);

}  // namespace gradloom::onnx
