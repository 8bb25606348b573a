// The composites built on exp(x) / sum(exp(x)) over the last axis.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
extern const Op kSoftmax;     // (x)
extern const Op kLogSoftmax;  // (x)
// (logits [rows, classes], labels i64 [rows]) {ignore_index, classes?}: each row's loss, which is 0 if its label is
// ignored. With `classes`, the columns after so many are padding, whose gradient is 0.
extern const Op kCrossEntropy;
extern const Op kCrossEntropyGrad;  // (logits, labels, dlosses) {likewise}
inline constexpr std::array kSoftmaxOps = {&kSoftmax, &kLogSoftmax, &kCrossEntropy, &kCrossEntropyGrad};
}  // namespace op

// Over any axis.
Value softmax(Value x, int64_t axis = -1);
Value log_softmax(Value x, int64_t axis = -1);
// The gradient of the x whose softmax over the last axis is y.
Value softmax_gradient(Value y, Value dy);

// Of a cross-entropy on logits of this type.
int64_t class_count(const Type& logits, const Attributes& attributes);
// The classes are the last axis of the logits. The labels, and the result, have the other axes.
Value cross_entropy(Value logits, Value labels, int64_t ignore_index);

}  // namespace gradloom
