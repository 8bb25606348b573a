// Whether a tensor holds probabilities, shown by the range of values that its formula can give.
#pragma once

#include "onnx/evidence/evidence.h"
#include "onnx/evidence/trial.h"

namespace gradloom::onnx {

// About the first output of the trial. Where the classes `exclude` each other, their probabilities must be shares of
// one whole.
Evidence<bool> about_probability(const Trial& trial, bool exclude);

}  // namespace gradloom::onnx
