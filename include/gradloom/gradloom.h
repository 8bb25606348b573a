/// gradloom's public interface. Every failure is an Error. In `data`, a name is an input of the model or a loss's
/// target, and axis 0 counts the samples, unless the graph or `RunOptions::sample_axes` says otherwise.
#pragma once

#include "gradloom/adapter.h"
#include "gradloom/builder.h"
#include "gradloom/custom.h"
#include "gradloom/dataset.h"
#include "gradloom/error.h"
#include "gradloom/executor.h"
#include "gradloom/files.h"
#include "gradloom/learning.h"
#include "gradloom/model.h"
#include "gradloom/options.h"
#include "gradloom/plan.h"
#include "gradloom/question.h"
#include "gradloom/request.h"
#include "gradloom/tensor.h"
#include "gradloom/text.h"
#include "gradloom/train.h"
#include "gradloom/trainer.h"
#include "gradloom/words.h"

namespace gradloom {

/// Such as "0.1.0".
GRADLOOM_API const char* version();

/// Runs the model as ONNX defines it, and gives every output under its own name.
GRADLOOM_API Arrays run(const Model& model, const Dataset& data, const RunOptions& options = {});

/// These two have BatchNormalization and Dropout in inference form.
GRADLOOM_API Arrays predict(const Model& model, const Dataset& data, const RunOptions& options = {});
GRADLOOM_API Metrics evaluate(const Model& model, const Dataset& data, const Objective& objective,
                              const RunOptions& options = {});

struct GradientOptions {
  RunOptions run;
  Objective objective;
  Tuning tuning;
  /// Patterns for the parameters and inputs to differentiate by. By default, the trainable parameters.
  std::vector<std::string> wrt;
};

/// The gradients of the first batch as training would compute them, each under its tensor's name.
GRADLOOM_API Arrays gradients(const Model& model, const Dataset& data, const GradientOptions& options);

/// Writes a standard ONNX model that computes those gradients, from a batch of the same shapes. Its outputs are
/// `<name>_grad` for each tensor, then `loss`. The file appears whole or not at all.
GRADLOOM_API void write_gradient_model(const std::string& path, const Model& model, const Dataset& data,
                                       const GradientOptions& options);

/// Runs the named passes, in order, on a graph in the IR's text form.
GRADLOOM_API std::string run_passes(const std::string& text, const std::vector<std::string>& passes);

}  // namespace gradloom
