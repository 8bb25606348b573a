#include "network/inference.h"

#include "dataset/dataset_access.h"
#include "ir/rewrite.h"
#include "network/evaluator.h"
#include "network/rebatching.h"
#include "network/text_parts.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// Arrays of more elements are run in batches, where that changes nothing.
constexpr int64_t kLargeSize = 1 << 22;
// For an open batch axis, a length that is unlikely to be mistaken for another axis's.
constexpr int64_t kTrialSamples = 7;

}  // namespace

Inference::Inference(const Network& network, Forms forms, const RunOptions& options, Workspace& workspace)
    : network_(network),
      options_(options),
      workspace_(workspace),
      names_(onnx::names_of(network.model().graph.outputs)),
      program_(workspace, [&network, forms](StepGraph& step) {
        const Forward forward = network.build(step, forms, count_steps(step, kEvaluations));
        return replay(step.builder(), forward.graph, forward.arguments);
      }) {}

int64_t Inference::choose_batch_size(const Dataset& data) {
  if (!takes_whole(data, options_)) return network_.batch_size();
  const auto is_large = [](const auto& named) { return named.second.size() > kLargeSize; };
  if (std::ranges::none_of(DatasetAccess::of(data), is_large)) return 0;
  return treats_samples_alone(network_.feed(data, true)) ? network_.batch_size() : 0;
}

// If the model can be re-batched, its samples do not mix, so running them in batches changes nothing.
bool Inference::treats_samples_alone(const Feed& feed) {
  Builder builder;
  onnx::ImportRequest request = {.outputs = names_, .key = builder.input({DType::kU64, {}})};
  request.specialize = [](Value /*input*/) -> Tensor { fail("a shape depends on the data"); };
  Rebatching trial = {.imported = kTrialSamples, .first_sample = scalar(builder, DType::kI64, 0)};
  for (const onnx::Port& port : network_.ports()) {
    if (port.shape && !port.shape->empty() && (*port.shape)[0] > 0) trial.imported = (*port.shape)[0];
  }
  trial.samples = trial.imported;
  for (size_t i = 0; i < network_.ports().size(); ++i) {
    const onnx::Port& port = network_.ports()[i];
    Shape shape = feed.array(i).shape();
    if (!shape.empty()) {
      if (shape[0] != feed.samples() || shape[0] <= trial.samples) return false;
      shape[0] = trial.samples;
      trial.inputs.push_back(port.name);
    }
    request.values[port.name] = builder.input({port.dtype.value_or(DType::kF32), shape}, port.name);
  }
  try {
    const Values outputs = import_rebatched(builder, network_.model(), request, trial, workspace_.compiler()).outputs;
    return std::ranges::all_of(outputs,
                               [&](Value output) { return output.rank() > 0 && output.dim(0) == trial.samples; });
  } catch (const Error&) {
    return false;
  }
}

void Inference::check_rows(const std::vector<Tensor>& outputs, int64_t samples) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    check(
        !outputs[i].shape().empty() && outputs[i].shape()[0] == samples,
        "the output '{}' is {} for a batch of {}, so it has no row for each sample; run arrays into an .npz file, and "
        "leave out --batch-size",
        names_[i], type_of(outputs[i]), samples);
  }
}

void Inference::stream(const Dataset& data, int64_t batch_size, const Consume& consume) {
  const Feed feed = network_.feed(data, batch_size == 0);
  const int64_t texts = feed.texts() != nullptr ? feed.texts()->sequences.summary().group : 1;
  require(texts == 1, "each sample has {} texts, and the model runs on one; name its column with --text", texts);
  // An output for each position must have the same length in every batch.
  const bool is_by_sample =
      feed.texts() != nullptr && std::ranges::all_of(network_.model().graph.outputs, [](const onnx::Port& port) {
        return port.shape && port.shape->size() == 2 && port.shape->back() > 0;
      });
  const auto run_batch = [&](int64_t step, const LoadedBatch& loaded) {
    workspace_.poll();
    const TextPart text =
        loaded.texts && is_by_sample ? TextCutter(network_, loaded, 1, {1, 1, 1}).trimmed() : TextPart();
    const std::vector<Tensor>& outputs = program_.run(text.arrays.empty() ? loaded.batch : text.batch);
    check_rows(outputs, loaded.samples);
    consume(feed, step * batch_size, outputs);
  };
  if (batch_size == 0) return run_batch(0, feed.whole());
  const data::BatchOrder order = in_order(feed, batch_size);
  for_each_batch(feed, order, {0, order.batches_per_epoch()}, workspace_, 1, false, run_batch);
}

Arrays Inference::run(const Dataset& data) {
  std::vector<Tensor> joined;
  const auto join_batch = [&](const Feed& feed, int64_t first, const std::vector<Tensor>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Shape shape = chain(Shape{feed.samples()}, sublist(outputs[i].shape(), 1));
      if (first == 0) joined.emplace_back(outputs[i].dtype(), shape);
      check(shape == joined[i].shape(),
            "the output '{}' changes shape, so batches cannot be joined; leave out --batch-size", names_[i]);
      std::copy_n(outputs[i].data(), outputs[i].bytes(), rows_of(joined[i], first, feed.samples()).data());
    }
  };
  if (const int64_t batch_size = choose_batch_size(data); batch_size == 0) {
    joined = program_.run(network_.feed(data, true).whole().batch);
    program_.renew_results();
  } else {
    stream(data, batch_size, join_batch);
  }
  Arrays arrays;
  for (size_t i = 0; i < names_.size(); ++i) arrays[names_[i]] = with_samples_on(joined[i], network_.output_axis(i));
  return arrays;
}

}  // namespace gradloom
