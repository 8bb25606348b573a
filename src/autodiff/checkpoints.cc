// Binomial checkpointing, after Griewank and Walther. The states of some iterations are kept on a stack, and any other
// is reached by running the loop from the top one. With s checkpoints, (s + r)! / (s! r!) iterations can be visited
// while none runs more than r times.
#include "autodiff/checkpoints.h"

#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// The stack takes about this much, unless the state is so large that the fewest slots take more.
constexpr int64_t kStackBytes = int64_t{16} << 20;
constexpr int64_t kFewestSlots = 12;
constexpr int64_t kMostSlots = 64;

int64_t slot_count(const Values& state) {
  int64_t bytes = 1;
  for (const Value value : state) bytes += value.type().bytes();
  return std::clamp(kStackBytes / bytes, kFewestSlots, kMostSlots);
}

// Row s, column r: how many iterations s checkpoints can visit, if none runs more than r times. The last column stands
// for any number of runs, so that no loop is too long for the stack.
Tensor reach_table(int64_t slots) {
  constexpr int64_t kColumns = 32;
  constexpr int64_t kEndless = INT64_MAX / 2;
  Ints table(slots * kColumns, 1);
  for (int64_t at = kColumns; at < std::ssize(table); ++at) {
    if (at % kColumns == 0) continue;
    table[at] = (at + 1) % kColumns == 0 ? kEndless : std::min(table[at - 1] + table[at - kColumns], kEndless);
  }
  return from_ints({DType::kI64, {slots, kColumns}}, table);
}

// How far to run before the next checkpoint, for the fewest runs in all, with `length` iterations left to visit.
Value best_stride(int64_t slots, Value checkpoints, Value length) {
  const Value table = constant(length.builder(), reach_table(slots));
  const Value before = gather(table, checkpoints, 0);
  const Value after = gather(table, checkpoints - 1, 0);
  return reduce_max(minimum(before, broadcast_to(length, after.shape()) - after), {0});
}

// `step(carried, captured)` gives the condition and the next carried values.
template <class Step>
Values add_while(Value condition, const Values& carried, const Values& captured, const Step& step) {
  Builder inner(condition.builder().origin());
  const Values own = inner.inputs(types_of(carried));
  const Region region = make_region(inner.finish(step(own, inner.inputs(types_of(captured)))));
  return condition.builder().add_multiple(op::kWhile, chain(Values{condition}, carried, captured), {}, {region});
}

// The state after `count` more iterations, which must be at least one.
Values advanced(const Graph& body, const Values& state, const Values& captured, Value count) {
  const auto step = [&](const Values& carried, const Values& fixed) {
    const Value left = carried[0] - 1;
    return chain(Values{left > 0, left}, sublist(replay(left.builder(), body, chain(sublist(carried, 1), fixed)), 1));
  };
  return sublist(add_while(count > 0, chain(Values{count}, state), captured, step), 1);
}

// It grows down from the last slot to slot 0, which only ever holds the state to visit next. So the top's index is also
// the number of checkpoints that there is room for, its own included.
struct Stack {
  Value top;
  Value iterations;  // for each slot, the iteration that starts from its state
  Values states;     // for each carried value, a row for each slot

  static Stack of(const Values& values) { return {values[0], values[1], sublist(values, 2)}; }
  Values values() const { return chain(Values{top, iterations}, states); }

  Value iteration() const { return gather(iterations, top, 0); }
  Values state() const {
    Values rows;
    for (const Value slots : states) rows.push_back(gather(slots, top, 0));
    return rows;
  }
  void push(Value iteration, const Values& state) {
    top = top - 1;
    iterations = scatter(op::kScatter, iterations, top, iteration, 0);
    for (size_t i = 0; i < states.size(); ++i) states[i] = scatter(op::kScatter, states[i], top, state[i], 0);
  }
};

Stack first_stack(Builder& builder, const Values& state) {
  const int64_t slots = slot_count(state);
  Stack stack = {scalar(builder, DType::kI64, static_cast<double>(slots - 1)),
                 full(builder, {DType::kI64, {slots}}, 0)};
  for (const Value value : state)
    stack.states.push_back(broadcast(value, stacked_type(value.type(), slots).shape, {0}));
  return stack;
}

// Pushes checkpoints until the top one is that of iteration `target`.
Stack reaching(const Graph& body, const Stack& from, const Values& captured, Value target) {
  const auto step = [&](const Values& carried, const Values& fixed) {
    Stack stack = Stack::of(carried);
    const Value start = stack.iteration();
    const Value stride = best_stride(stack.iterations.size(), stack.top, fixed[0] - start + 1);
    const Value end = start + stride;
    stack.push(end, advanced(body, stack.state(), sublist(fixed, 1), stride));
    return chain(Values{end < fixed[0]}, stack.values());
  };
  return Stack::of(add_while(from.iteration() < target, from.values(), chain(Values{target}, captured), step));
}

}  // namespace

Values visit_in_reverse(const Graph& body, const Values& arguments, Value trips, const Values& totals,
                        const IterationVisitor& visit) {
  const int64_t state_count = std::ssize(body.outputs) - 1;
  const int64_t totals_end = 1 + std::ssize(totals);
  const auto step = [&](const Values& carried, const Values& captured) {
    const Value target = carried[0] - 1;
    Stack stack = reaching(body, Stack::of(sublist(carried, totals_end)), captured, target);
    const Values next = visit(chain(stack.state(), captured), sublist(carried, 1, totals_end));
    stack.top = stack.top + 1;
    return chain(Values{target > 0, target}, next, stack.values());
  };
  const Stack stack = first_stack(trips.builder(), sublist(arguments, 0, state_count));
  const Values carried = chain(Values{trips}, totals, stack.values());
  return sublist(add_while(trips > 0, carried, sublist(arguments, state_count), step), 1, totals_end);
}

}  // namespace gradloom
