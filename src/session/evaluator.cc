#include "session/evaluator.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/elementwise.h"

namespace gradloom {

data::BatchOrder in_order(const Feed& feed, int64_t batch_size) {
  return data::BatchOrder(
      {.samples = feed.samples(), .batch_size = batch_size, .shuffle = false, .drop_last = false, .seed = 0});
}

Value count_steps(StepGraph& step, const std::string& name) {
  const Builder::Scope scope(step.builder(), {.role = Role::kSchedule});
  const Value count = step.read(name, {DType::kI64, {}});
  step.write(name, count + 1);
  return count;
}

Evaluator::Evaluator(const Network& network, const Dataset& data, Workspace& workspace)
    : network_(network),
      workspace_(workspace),
      feed_(network.feed(data, false)),
      order_(in_order(feed_, ceil_div(network.batch_size(), workspace.parts))),
      program_(workspace, [&](StepGraph& step) {
        const Forward forward = network.build(step, Forms::inference(), count_steps(step, "evaluations"));
        losses_ = forward.losses;
        return replay(step.builder(), forward.graph, forward.arguments);
      }) {
  prepare();
}

void Evaluator::take(const Dataset& data) {
  feed_ = network_.feed(data, false);
  order_ = in_order(feed_, ceil_div(network_.batch_size(), workspace_.parts));
  prepare();
}

void Evaluator::prepare() {
  network_.inspect_labels(feed_);
  LoadedBatch room = feed_.make_room(order_.batch_size(0));
  for (const int64_t step : {order_.batches_per_epoch() - 1, int64_t{0}}) {
    feed_.load(order_.samples(step), room);
    program_.prepare(room.batch);
  }
  network_.check_targets(feed_);
}

Metrics Evaluator::run() {
  std::vector<double> sums;
  for_each_batch(feed_, order_, {0, order_.batches_per_epoch()}, workspace_, 1,
                 [&](int64_t /*step*/, const LoadedBatch& loaded) {
                   workspace_.poll();
                   const std::vector<Tensor>& results = program_.run(loaded.batch);
                   sums.resize(results.size());
                   for (size_t i = 0; i < results.size(); ++i) sums[i] += to_doubles(results[i])[0];
                 });
  Metrics metrics;
  for (const Forward::Terms& terms : losses_) {
    metrics.loss += terms.weight * sums[terms.total] / divisor(sums[terms.count]);
    if (terms.correct < 0 || metrics.accuracy) continue;
    const double predictions = divisor(sums[terms.correct + 1]);
    metrics.accuracy = sums[terms.correct] / predictions;
    if (terms.among_top >= 0) metrics.top_k_accuracy = sums[terms.among_top] / predictions;
    if (terms.surprise >= 0) metrics.perplexity = std::exp(sums[terms.surprise] / predictions);
  }
  return metrics;
}

}  // namespace gradloom
