// Which array, if any, shows the positions of a target that are padding.
#pragma once

#include "data/samples.h"
#include "gradloom/learning.h"
#include "onnx/evidence/inquiry.h"

namespace gradloom {

// A loss whose target has a value for each position of a sequence. The model takes the arrays with their samples first.
struct Sequences {
  const onnx::Model& model;
  const Loss& loss;
  const data::NamedSamples& arrays;
  onnx::Names whole;    // the arrays that have no samples
  int64_t axis;         // of the target, that counts the positions
  onnx::Names inputs;   // that the loss needs
  bool is_by_position;  // the target's axis cannot be one of classes or features instead

  const data::Samples& target() const { return arrays.at(loss.target); }
  int64_t length() const { return target().shape()[axis]; }
  // The inputs that have as many positions on their axis 1.
  onnx::Names aligned_inputs() const;
};

struct Padding {
  // It has a number for each position, or for each pair of a reader and a position, or else a length for each sample.
  std::string mask;
  bool is_zero = true;  // whether zeros mark the padding, or else all other values do

  // For each position of some_rows(), whether it counts.
  Flags counted_in(const data::Samples& array, int64_t length) const;
};

// The elements of up to 256 samples, spread over the data.
std::vector<double> some_rows(const data::Samples& array);

Padding find_padding(const Sequences& sequences, onnx::Inquiry& inquiry);

}  // namespace gradloom
