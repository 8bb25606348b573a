#include "autodiff/control_flow.h"

#include "autodiff/checkpoints.h"
#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// One node being differentiated. Pullbacks outlive the call that makes them, so they hold a copy of this.
struct Site {
  std::shared_ptr<Stitcher> stitcher;
  Builder& builder;
  const Node& node;
  Values operands;
  Flags wanted;
  Flags seeded;
};

Values dense_cotangents(const Values& cotangents, const Values& results, const Flags& seeded) {
  return or_zeros(flagged(cotangents, seeded), flagged(results, seeded));
}

Values zeros_for(const Values& values) { return or_zeros(Values(values.size()), values); }

Values pairwise_sums(Values sums, const Values& terms) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + terms[i];
  return sums;
}

// Hands out a list piece by piece.
class Cursor {
 public:
  explicit Cursor(Values values) : values_(std::move(values)) {}
  Values take(size_t count) {
    next_ += static_cast<int64_t>(count);
    return sublist(values_, next_ - static_cast<int64_t>(count), next_);
  }
  Values rest() { return take(values_.size() - next_); }

 private:
  Values values_;
  int64_t next_ = 0;
};

Values rows_like(Builder& builder, const Values& stacks) {
  Values rows;
  for (const Value stack : stacks) rows.push_back(builder.input(row_type(stack.type())));
  return rows;
}

// The inputs of a loop's region to differentiate by. A carried value that reaches no seeded result is left out: its
// cotangent would be zero, and zero times an infinite slope is NaN. The error that ends an iteration is such a value.
Flags loop_wrt(const Graph& body, const Flags& wanted, const Flags& seeded, int64_t carried, int64_t first_output) {
  const ValueIds results = chain(sublist(body.inputs, 0, carried), sublist(body.outputs, first_output + carried));
  Flags wrt = look_up(active_loop_values(body, wanted, carried, first_output), body.inputs);
  for (int64_t i = 0; i < carried; ++i) {
    if (!wrt[i] || seeded[i]) continue;
    Flags alone(wrt.size());
    alone[i] = true;
    wrt[i] = any(look_up(active_loop_values(body, alone, carried, first_output), flagged(results, seeded)));
  }
  return wrt;
}

Linearization linearize_call(const Site& site) {
  const bool recomputes = site.node.is(op::kCall) && site.node.attributes[attr::kRecompute];
  const Stitched parts =
      site.stitcher->stitch({site.node.regions[0], site.wanted, site.seeded, Flags(site.operands.size(), !recomputes)});
  const Attributes saves = {{attr::kRecompute, false}};
  Cursor outputs(site.builder.add_multiple(op::kCall, site.operands, saves, {parts.forward}));
  const Values results = outputs.take(site.seeded.size());
  return {results, [=, saved = outputs.rest()](const Values& cotangents) {
            const Values arguments = chain(site.operands, saved, dense_cotangents(cotangents, results, site.seeded));
            return unflagged(site.builder.add_multiple(op::kCall, arguments, saves, {parts.backward}), site.wanted);
          }};
}

// Saving would reserve memory for both branches, so the one that was taken is computed again.
Linearization linearize_if(const Site& site) {
  const Values results = site.builder.copy(site.node, site.operands);
  return {results, [=](const Values& cotangents) {
            const Flags wrt = sublist(site.wanted, 1);
            Regions branches;
            for (const Region& branch : site.node.regions) {
              branches.push_back(site.stitcher->stitch({branch, wrt, site.seeded, Flags(wrt.size())}).backward);
            }
            const Values arguments = chain(site.operands, dense_cotangents(cotangents, results, site.seeded));
            return unflagged(site.builder.add_multiple(op::kIf, arguments, {}, branches), site.wanted);
          }};
}

// The forward scan stacks what each iteration saves. The backward scan runs the other way over those stacks. It
// carries the cotangents of the carried values, and running sums of the captured values' gradients.
Linearization linearize_scan(const Site& site) {
  const Graph& body = *site.node.regions[0];
  const ScanLayout layout = ScanLayout::of(site.node.attributes);
  const int64_t carried = layout.carried;
  const int64_t first_captured = carried + layout.scanned;
  const Flags wrt = loop_wrt(body, site.wanted, site.seeded, carried, 0);
  const Flags seeded = chain(sublist(wrt, 0, carried), sublist(site.seeded, carried));
  const Flags save = chain(Flags(first_captured, true), Flags(wrt.size() - first_captured, false));
  const Stitched parts = site.stitcher->stitch({site.node.regions[0], wrt, seeded, save});

  Builder forward;
  const Values inputs = forward.inputs_like(body);
  Graph saving = forward.finish(chain(replay(forward, *parts.forward, inputs), sublist(inputs, 0, carried)));
  const Values outputs =
      site.builder.add_multiple(op::kScan, site.operands, site.node.attributes, {make_region(std::move(saving))});
  const Values results = sublist(outputs, 0, std::ssize(seeded));
  const Values saved = sublist(outputs, std::ssize(seeded), std::ssize(outputs) - carried);
  const Values history = sublist(outputs, std::ssize(outputs) - carried);

  const Pullback pullback = [=](const Values& cotangents) {
    const Values scanned = sublist(site.operands, carried, first_captured);
    const Values captured = sublist(site.operands, first_captured);
    const Values sums = zeros_for(flagged(captured, sublist(wrt, first_captured)));
    Cursor dresults(dense_cotangents(cotangents, results, seeded));
    const Values dcarried = dresults.take(flagged(history, wrt).size());
    const Values stacks = chain(history, scanned, saved, dresults.rest());
    const size_t scanned_gradients = flagged(scanned, sublist(wrt, carried)).size();

    Builder step(site.builder.origin());
    const Values step_dcarried = step.inputs(types_of(dcarried));
    const Values step_sums = step.inputs(types_of(sums));
    Cursor rows(rows_like(step, stacks));
    Values arguments = rows.take(first_captured);
    arguments = chain(arguments, step.inputs(types_of(captured)), rows.take(saved.size()), step_dcarried);
    Cursor gradients(replay(step, *parts.backward, chain(arguments, rows.rest())));
    const Values next_dcarried = gradients.take(dcarried.size());
    const Values drows = gradients.take(scanned_gradients);
    const Region region =
        make_region(step.finish(chain(next_dcarried, pairwise_sums(step_sums, gradients.rest()), drows)));

    const ScanLayout reversed = {std::ssize(dcarried) + std::ssize(sums), std::ssize(stacks), layout.length,
                                 !layout.reverse};
    Cursor totals(
        site.builder.add_multiple(op::kScan, chain(dcarried, sums, stacks, captured), reversed.attributes(), {region}));
    const Values dinitial = totals.take(dcarried.size());
    const Values dcaptured = totals.take(sums.size());
    return unflagged(chain(dinitial, totals.rest(), dcaptured), wrt);
  };
  return {results, pullback};
}

// Runs a while node's region. Returns the number of iterations, then the carried values.
Values run_counted(const Graph& body, Value condition, const Values& arguments) {
  Builder& builder = condition.builder();
  const Value zero = scalar(builder, DType::kI64, 0);
  Builder step(builder.origin());
  const Value count = step.input(zero.type()) + 1;
  const Values outputs = replay(step, body, step.inputs_like(body));
  const Region region = make_region(step.finish(chain(Values{outputs[0], count}, sublist(outputs, 1))));
  return builder.add_multiple(op::kWhile, chain(Values{condition, zero}, arguments), {}, {region});
}

// Nothing bounds the iterations, so a static plan cannot save something for each. The backward loop computes each
// iteration's inputs again, from checkpoints.
Linearization linearize_while(const Site& site) {
  const Graph& body = *site.node.regions[0];
  const int64_t carried = std::ssize(site.seeded);
  const Values arguments = sublist(site.operands, 1);
  const Values counted = run_counted(body, site.operands[0], arguments);
  const Values results = sublist(counted, 1);

  const Pullback pullback = [=, &body](const Values& cotangents) {
    const Flags wrt = loop_wrt(body, sublist(site.wanted, 1), site.seeded, carried, 1);
    const Flags seeded = chain(Flags{false}, sublist(wrt, 0, carried));
    const Stitched parts = site.stitcher->stitch({site.node.regions[0], wrt, seeded, Flags(wrt.size())});
    const Values dcarried = dense_cotangents(cotangents, results, wrt);
    const Values sums = zeros_for(flagged(sublist(arguments, carried), sublist(wrt, carried)));
    const IterationVisitor step_back = [&](const Values& inputs, const Values& totals) {
      Cursor before(totals);
      Cursor gradients(replay(inputs[0].builder(), *parts.backward, chain(inputs, before.take(dcarried.size()))));
      const Values next_dcarried = gradients.take(dcarried.size());
      return chain(next_dcarried, pairwise_sums(before.rest(), gradients.rest()));
    };
    const Values totals = visit_in_reverse(body, arguments, counted[0], chain(dcarried, sums), step_back);
    return chain(Values{Value()}, unflagged(totals, wrt));
  };
  return {results, pullback};
}

}  // namespace

Linearization linearize_control_flow(const std::shared_ptr<Stitcher>& stitcher, Builder& builder, const Node& node,
                                     const Values& operands, const Flags& wanted, const Flags& seeded) {
  const Site site = {stitcher, builder, node, operands, wanted, seeded};
  if (node.is(op::kIf)) return linearize_if(site);
  if (node.is(op::kScan)) return linearize_scan(site);
  if (node.is(op::kWhile)) return linearize_while(site);
  return linearize_call(site);
}

}  // namespace gradloom
