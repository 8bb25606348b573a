// A loss that a model computes is a function of some sums over its samples. Once those are marked, the loss can be
// re-batched, and each part of a batch can compute its exact share of the loss and of the gradient.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (terms): their sum over axis 0, which has the samples, and over all other samples of the batch. It exists only from
// marking to `settle_sums`.
extern const Op kSampleSum;
}  // namespace op

// Marks each sum that is proved to add a term for every sample. The flagged inputs have `samples` > 1 along axis 0.
Graph mark_sample_sums(const Graph& graph, int64_t samples, const Flags& inputs);

// A graph of one sample proves nothing, so this marks the sums over axis 0 that the flagged outputs are computed from,
// one number at a time. It must come before `simplify`, which drops a sum of one term.
Graph mark_last_sums(const Graph& graph, const Flags& inputs, const Flags& losses);

// Makes the means of a graph for `samples` samples into means over `whole`. A mean is a marked sum, or what follows
// from one, that is divided by a constant multiple of `samples`.
Graph rescale_means(const Graph& graph, int64_t samples, int64_t whole);

struct BatchPart {
  double share = 1;  // of the batch's samples
  Flags by_sample;   // the inputs that differ from sample to sample
  Flags learned;     // those that gradients are taken for
};

// Replaces the marks. The mean of an output over the parts, weighted by their shares, is then the whole batch's, and so
// is that of its gradient.
//
// Some sums may have to be added up over all the parts first. For each of those the result has one more output, which
// is this part's term, and one more input, for the total. Both are f64. Fails where one such pass is not enough.
Graph settle_sums(const Graph& graph, const BatchPart& part);

}  // namespace gradloom
