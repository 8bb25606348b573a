#include "network/evaluator.h"

#include <cmath>

#include "ir/rewrite.h"
#include "network/batch_totals.h"
#include "ops/elementwise.h"

namespace gradloom {
namespace {

const StateKey kFirstSampleKey = StateKey::of_part("evaluation/first_sample");

// Of each of the forward graph's outputs, element by element.
using Sums = std::vector<std::vector<double>>;

int64_t& index_in(Workspace& workspace, const StateKey& key) {
  workspace.add_state(key, {DType::kI64, {}});
  return *workspace.change(key).data<int64_t>();
}

void add_results(const std::vector<Tensor>& results, Sums& sums) {
  sums.resize(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<double> terms = to_doubles(results[i]);
    sums[i].resize(terms.size());
    std::ranges::transform(sums[i], terms, sums[i].begin(), std::plus());
  }
}

// Over the classes that occur among the labels or the predictions.
double mean_iou(const std::vector<double>& intersections, const std::vector<double>& unions) {
  double sum = 0;
  for (size_t i = 0; i < unions.size(); ++i) sum += intersections[i] / divisor(unions[i]);
  return sum / divisor(static_cast<double>(std::ssize(unions) - std::ranges::count(unions, 0)));
}

Metrics metrics_of(const std::vector<Forward::Terms>& losses, const Sums& sums) {
  const auto sum = [&](int output) { return sums[output][0]; };
  Metrics metrics;
  for (const Forward::Terms& terms : losses) {
    metrics.loss += terms.weight * sum(terms.total) / divisor(sum(terms.count));
    if (terms.intersections >= 0 && !metrics.mean_iou) {
      metrics.mean_iou = mean_iou(sums[terms.intersections], sums[terms.intersections + 1]);
    }
    if (terms.correct < 0 || metrics.accuracy) continue;
    const double predictions = divisor(sum(terms.correct + 1));
    metrics.accuracy = sum(terms.correct) / predictions;
    if (terms.among_top >= 0) metrics.top_k_accuracy = sum(terms.among_top) / predictions;
    if (terms.surprise >= 0) metrics.perplexity = std::exp(sum(terms.surprise) / predictions);
  }
  return metrics;
}

}  // namespace

data::BatchOrder in_order(const Feed& feed, int64_t batch_size) {
  return data::BatchOrder({.samples = feed.samples(), .batch_size = batch_size});
}

Value count_steps(StepGraph& step, const StateKey& key) {
  const Builder::Scope scope(step.builder(), {.role = Role::kSchedule});
  const Value count = step.read(key, {DType::kI64, {}});
  step.write(key, count + 1);
  return count;
}

Evaluator::Evaluator(const Network& network, const Dataset& data, Workspace& workspace)
    : network_(network),
      workspace_(workspace),
      feed_(network.feed(data, false)),
      order_(in_order(feed_, network.batch_size())),
      count_(workspace, std::bind_front(&Evaluator::build_count, this)),
      measure_(workspace, std::bind_front(&Evaluator::build_measure, this)) {
  prepare();
}

void Evaluator::take(const Dataset& data) {
  feed_ = network_.feed(data, false);
  order_ = in_order(feed_, network_.batch_size());
  prepare();
}

Forward Evaluator::build_forward(StepGraph& step) const {
  const Type index = {DType::kI64, {}};
  const Value draw = step.read(kEvaluations, index);
  const Value first_sample = step.whole_samples() > 0 ? step.read(kFirstSampleKey, index) : Value();
  return network_.build(step, Forms::inference(), draw, first_sample);
}

Values Evaluator::build_count(StepGraph& step) const {
  const Forward forward = build_forward(step);
  add_to_totals(step, forward, replay(step.builder(), forward.graph, forward.arguments));
  return {};
}

Values Evaluator::build_measure(StepGraph& step) {
  const Forward forward = build_forward(step);
  losses_ = forward.losses;
  reads_totals_ = reads_totals_ || !forward.totals.empty();
  const Values outputs = replay(step.builder(), forward.graph, forward.arguments);
  return sublist(outputs, 0, std::ssize(outputs) - std::ssize(forward.totals));
}

void Evaluator::prepare() {
  network_.inspect_labels(feed_);
  joins_batches_ = network_.has_own_loss() && order_.batches_per_epoch() > 1 && feed_.texts() == nullptr;
  try {
    compile();
  } catch (const IndivisibleLoss&) {
    if (!std::exchange(joins_batches_, false)) throw;
    compile();
    network_.notify(strf("the loss is measured on batches of {}, and may differ from that of all the data at once",
                         order_.batch_size(0)));
  }
  network_.check_targets(feed_);
}

void Evaluator::compile() {
  LoadedBatch room = feed_.make_room(order_.batch_size(0));
  for (const int64_t batch : {order_.batches_per_epoch() - 1, int64_t{0}}) {
    feed_.load(order_.samples(batch), room);
    const auto prepare_for = [&](const Batch& part) {
      measure_.prepare(part);
      if (reads_totals_) count_.prepare(part);
    };
    if (room.texts) prepare_for(cutter(room).largest().batch);
    for (int64_t index = 0; !room.texts && index < count_parts(room.samples); ++index) {
      prepare_for(part_of(room, Interval::share(room.samples, index, count_parts(room.samples))));
    }
  }
}

// No part is larger than training's, and a short batch has fewer.
int64_t Evaluator::count_parts(int64_t samples) const {
  return ceil_div(samples, ceil_div(network_.batch_size(), workspace_.parts));
}

TextCutter Evaluator::cutter(const LoadedBatch& loaded) const {
  return {network_, loaded, workspace_.parts, workspace_.position().mesh};
}

Batch Evaluator::part_of(const LoadedBatch& loaded, Interval samples) const {
  Batch part = loaded.batch;
  if (samples.size() < loaded.samples) Feed::select(loaded, samples.begin, samples.end, part);
  if (joins_batches_) part.whole_samples = feed_.samples();
  return part;
}

void Evaluator::for_each_part(Interval batches, int64_t draw, const std::function<void(const Batch&)>& visit) {
  const int64_t parts = count_parts(order_.batch_size(batches.begin));
  if (const int64_t last = batches.end - 1; count_parts(order_.batch_size(last)) != parts) {
    for_each_part({batches.begin, last}, draw, visit);
    return for_each_part({last, batches.end}, draw, visit);
  }
  for_each_batch(feed_, order_, batches, workspace_, parts, false, [&](int64_t batch, const LoadedBatch& loaded) {
    workspace_.poll();
    index_in(workspace_, kEvaluations) = draw + batch;
    if (loaded.texts) {
      for (const TextPart& part : cutter(loaded).cut()) {
        index_in(workspace_, kFirstSampleKey) = part.first;
        visit(part.batch);
      }
      return;
    }
    visit_parts(loaded, joins_batches_ ? batch * order_.batch_size(0) : 0, visit);
  });
}

void Evaluator::visit_parts(const LoadedBatch& loaded, int64_t first_sample,
                            const std::function<void(const Batch&)>& visit) {
  for (int64_t part = 0; part < count_parts(loaded.samples); ++part) {
    const Interval samples = Interval::share(loaded.samples, part, count_parts(loaded.samples));
    index_in(workspace_, kFirstSampleKey) = first_sample + samples.begin;
    visit(part_of(loaded, samples));
  }
}

void Evaluator::run_alone(const LoadedBatch& loaded) {
  joins_batches_ = false;
  visit_parts(loaded, 0, [&](const Batch& part) { measure_.prepare(part); });
  clear_totals(workspace_);
  if (reads_totals_) visit_parts(loaded, 0, [&](const Batch& part) { count_.start(part); });
  visit_parts(loaded, 0, [&](const Batch& part) { measure_.start(part); });
}

Metrics Evaluator::run() {
  const int64_t batches = order_.batches_per_epoch();
  const int64_t draw = index_in(workspace_, kEvaluations);
  // The totals are those of one batch, so batches that are not joined must take turns.
  const int64_t at_once = reads_totals_ && !joins_batches_ ? 1 : batches;
  Sums sums;
  for (int64_t first = 0; first < batches; first += at_once) {
    const Interval group = {first, first + at_once};
    clear_totals(workspace_);
    if (reads_totals_) for_each_part(group, draw, [&](const Batch& part) { count_.run(part); });
    for_each_part(group, draw, [&](const Batch& part) { add_results(measure_.run(part), sums); });
  }
  index_in(workspace_, kEvaluations) = draw + batches;
  return metrics_of(losses_, sums);
}

}  // namespace gradloom
