// Which axis of a classifier's scores counts the classes.
#pragma once

#include "onnx/evidence/inquiry.h"
#include "onnx/evidence/trial.h"

namespace gradloom::onnx {

// Of the axes that fit the target, the one that a softmax or the last layer shows, or along which alone soft labels are
// `summing` to one. It asks if there is none, or if those differ. `name` is what the user calls this output of the
// trial, and `given_axes` what they call each of its axes.
std::optional<int64_t> settle_class_axis(const Trial& trial, size_t output, const std::string& name,
                                         const Ints& fitting, const Ints& summing, const Ints& given_axes,
                                         std::optional<int64_t> option, Inquiry& inquiry);

}  // namespace gradloom::onnx
