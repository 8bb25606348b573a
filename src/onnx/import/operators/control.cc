// If, Scan and Loop. Each stays a region where shapes allow, and is otherwise resolved while importing.
#include "base/affordable.h"
#include "ir/rewrite.h"
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// A loop whose shapes change has to be unrolled.
constexpr int64_t kMaxUnrolled = 4096;
// A greater trip count, on a loop that can exit early, is taken to mean "no bound".
constexpr int64_t kMaxBound = 4096;
// Iterations are counted by running the loop while importing, and it may never end.
constexpr int64_t kMaxCounted = int64_t{1} << 18;

Values tensors_of(const Items& items) {
  Values values;
  for (const Item& item : items) values.push_back(item.tensor());
  return values;
}

Items items_of(const Values& values) { return {values.begin(), values.end()}; }

Value as_scalar(Value value) { return reshape(value, {}); }
bool holds(const Context& n, Value condition) { return to_ints(n.evaluate(as_scalar(condition)))[0] != 0; }

// A region with the values of the enclosing graph that its trailing inputs stand for.
struct Closure {
  Region region;
  Values captured;

  // The region's operands in `frame`, given those for its own inputs.
  Values arguments(Frame& frame, Values own) const {
    for (const Value value : captured) own.push_back(frame.capture(value));
    return own;
  }
};

// `build(frame, inputs)` makes a region's outputs from its own inputs. What they do not use is not captured, so a shape
// that depends on the region is not specialised on it.
template <class Build>
Closure make_closure(const Context& n, const Types& inputs, const Build& build) {
  Builder builder(n.builder().origin());
  Frame frame(builder, n.frame());
  const Values outputs = build(frame, builder.inputs(inputs));
  Graph graph = remove_dead_nodes(builder.finish(outputs));
  const Flags is_used = look_up(live_values(graph), sublist(graph.inputs, std::ssize(inputs)));
  graph.inputs = flagged(graph.inputs, chain(Flags(inputs.size(), true), is_used));
  graph.input_names.resize(graph.inputs.size());
  return {make_region(rewrite(graph, nullptr)), flagged(frame.captured(), is_used)};
}

// Where `work` fails, the failure is forgotten, and the caller imports the node in another way.
template <class Work>
auto attempt(const Context& n, const Work& work) -> std::optional<decltype(work())> {
  Blockers blockers = n.blockers();
  try {
    return work();
  } catch (const Blocked&) {
    n.blockers() = std::move(blockers);
  } catch (const Error&) {
    n.blockers() = std::move(blockers);
  }
  return std::nullopt;
}

// A region that takes `arguments`, and passes those from `first` on to `inner`.
Region with_arguments(const Graph& inner, const Values& arguments, int64_t first) {
  Builder builder;
  const Values inputs = builder.inputs(types_of(arguments));
  return make_region(builder.finish(replay(builder, inner, sublist(inputs, first, first + std::ssize(inner.inputs)))));
}

Values add_branch(const Context& n) {
  const auto branch = [&](const char* name) {
    return make_closure(
        n, {}, [&](Frame& frame, const Values&) { return tensors_of(n.import_subgraph(n.graph(name), frame, {})); });
  };
  const Closure first = branch("then_branch");
  const Closure second = branch("else_branch");
  const Values arguments = chain(first.captured, second.captured);
  return n.builder().add_multiple(op::kIf, chain(Values{as_scalar(n[0])}, arguments), {},
                                  {with_arguments(*first.region, arguments, 0),
                                   with_arguments(*second.region, arguments, std::ssize(first.captured))});
}

Results if_node(Context& n) {
  if (!n.is_constant(n[0])) {
    if (const std::optional<Values> results = attempt(n, [&] { return add_branch(n); })) return *results;
  }
  n.disregard({"then_branch", "else_branch"});  // one of which is never taken
  return n.import_subgraph(n.graph(holds(n, n[0]) ? "then_branch" : "else_branch"), n.frame(), {});
}

// `step(frame, iteration, carried and scanned values)` gives the carried values and the rows to stack.
template <class Step>
Values add_scan(const Context& n, const Values& carried, Values scanned, int64_t length, const Step& step) {
  Types inputs = types_of(carried);
  scanned.push_back(positions(n.builder(), {length}));
  for (const Value sequence : scanned) inputs.push_back(row_type(sequence.type()));
  const Closure body = make_closure(n, inputs, [&](Frame& frame, const Values& values) {
    return step(frame, values.back(), sublist(values, 0, std::ssize(values) - 1));
  });
  const ScanLayout layout = {std::ssize(carried), std::ssize(scanned), length};
  return n.builder().add_multiple(op::kScan, chain(carried, scanned, body.captured), layout.attributes(),
                                  {body.region});
}

Values scan_sequences(const Context& n, const Values& inputs, const std::string& directions_name) {
  const int64_t count = n.integer("num_scan_inputs");
  check(count > 0 && count <= std::ssize(inputs), "num_scan_inputs is {}, but it has {} inputs", count, inputs.size());
  const int64_t carried = std::ssize(inputs) - count;
  const auto setting = [&](const std::string& name, int64_t i) {
    const Ints list = n.ints(name, Ints());
    check(list.empty() || i < std::ssize(list), "its attribute '{}' is too short", name);
    return list.empty() ? 0 : list[i];
  };
  Values scanned;
  for (int64_t i = 0; i < count; ++i) {
    const Value sequence = move_axis(inputs[carried + i], setting("scan_input_axes", i), 0);
    scanned.push_back(setting(directions_name, i) != 0 ? reverse(sequence, 0) : sequence);
  }
  Values results = add_scan(n, sublist(inputs, 0, carried), scanned, scanned[0].dim(0),
                            [&](Frame& frame, Value iteration, const Values& values) {
                              return tensors_of(n.import_subgraph(n.graph("body"), frame, items_of(values), iteration));
                            });
  if (std::ssize(results) == carried) n.disregard({"scan_output_axes", "scan_output_directions"});
  for (int64_t i = 0; carried + i < std::ssize(results); ++i) {
    Value& stack = results[carried + i];
    stack = move_axis(setting("scan_output_directions", i) != 0 ? reverse(stack, 0) : stack, 0,
                      setting("scan_output_axes", i));
  }
  return results;
}

// One sample of a Scan of opset 8, whose sequences may end early. Its stacks are padded with zeros after that.
Values scan_sample(const Context& n, int64_t sample) {
  Values inputs;
  for (size_t i = 1; i < n.items().size(); ++i) inputs.push_back(slice_at(n[i], 0, sample));
  if (!n.has(0)) return scan_sequences(n, inputs, "directions");
  const int64_t carried = std::ssize(inputs) - std::clamp<int64_t>(n.integer("num_scan_inputs"), 0, std::ssize(inputs));
  const int64_t longest = inputs.back().dim(0);
  const int64_t length = to_ints(n.evaluate(reshape(slice(n[0], 0, sample, sample + 1), {})))[0];
  for (Value& sequence : std::span(inputs).subspan(carried)) sequence = slice(sequence, 0, 0, length);
  Values results = scan_sequences(n, inputs, "directions");
  for (Value& stack : std::span(results).subspan(carried)) stack = pad(stack, 0, 0, longest - length);
  return results;
}

// In opset 8 every input and output has a batch axis in front.
Results scan_node(Context& n) {
  if (n.opset() >= 9) return scan_sequences(n, n.inputs(), "scan_input_directions");
  std::vector<Values> outputs(n.output_count());
  check(n[1].dim(0) <= affordable(kMaxUnrolled), "its batch is past the limit of {}", kMaxUnrolled);
  for (int64_t sample = 0; sample < n[1].dim(0); ++sample) {
    const Values results = scan_sample(n, sample);
    check(results.size() == outputs.size(), "its body has {} outputs, expected {}", results.size(), outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(unsqueeze(results[i], {0}));
  }
  Values batched;
  for (const Values& parts : outputs) batched.push_back(concat(parts, 0));
  return batched;
}

// A Loop node's parts. Its body maps (iteration, condition, carried...) to (condition, carried..., rows...).
class Loop {
 public:
  explicit Loop(const Context& n)
      : n_(n), body_(n.graph("body")), initial_(sublist(n.items(), std::min<int64_t>(2, std::ssize(n.items())))) {
    check(n.has(0) || n.has(1), "it has neither a trip count nor a condition, so it never ends");
    check(body_.outputs.size() > initial_.size(), "its body has too few outputs");
  }

  Results import() const {
    const std::optional<Body> body = attempt(n_, [&] { return body_region(); });
    return body ? items_of(rolled(*body)) : unrolled();
  }

 private:
  // (carried..., iteration, captured...) -> condition, carried..., rows...
  struct Body {
    Closure closure;
    bool may_exit = false;
  };

  int64_t carried() const { return std::ssize(initial_); }
  Value first_condition() const { return n_.has(1) ? as_scalar(n_[1]) : scalar(n_.builder(), DType::kBool, 1); }
  int64_t trip_count() const { return n_.has(0) ? std::max<int64_t>(n_.input_int(0), 0) : INT64_MAX; }

  // A body may declare its iteration number and its condition as vectors of one.
  Value as_declared(Value number, size_t input) const {
    const bool is_vector = input < body_.inputs.size() && body_.inputs[input].shape.value_or(Shape()).size() == 1;
    return is_vector ? reshape(number, {1}) : number;
  }

  // The body only runs while the condition holds, so it is given a constant. Without a condition input, the body's
  // condition is ignored.
  Items step(Frame& frame, Value iteration, const Items& values) const {
    const Value is_true = scalar(frame.builder(), DType::kBool, 1);
    const Items counters = {as_declared(iteration, 0), as_declared(is_true, 1)};
    Items outputs = n_.import_subgraph(body_, frame, chain(counters, values), iteration);
    outputs[0] = n_.has(1) ? as_scalar(outputs[0].tensor()) : is_true;
    return outputs;
  }

  // Fails if the body's shapes change from one iteration to the next.
  Body body_region() const {
    const Types state = types_of(tensors_of(initial_));
    bool may_exit = !n_.is_constant(first_condition()) || !holds(n_, first_condition());
    const Closure closure =
        make_closure(n_, chain(state, Types{{DType::kI64, {}}}), [&](Frame& frame, const Values& values) {
          const Values outputs = tensors_of(step(frame, values.back(), items_of(sublist(values, 0, carried()))));
          check(types_of(sublist(outputs, 1, 1 + carried())) == state, "its shapes change");
          may_exit = may_exit || !frame.is_constant(outputs[0]) || to_ints(frame.evaluate(outputs[0]))[0] == 0;
          return outputs;
        });
    return {closure, may_exit};
  }

  Values fixed_length(const Closure& body, int64_t length) const {
    return add_scan(n_, tensors_of(initial_), {}, length, [&](Frame& frame, Value iteration, const Values& values) {
      return sublist(replay(frame.builder(), *body.region, body.arguments(frame, chain(values, Values{iteration}))), 1);
    });
  }

  // Runs `bound` iterations, of which those after the exit do nothing. So each can save for the backward pass.
  Values bounded(const Closure& body, int64_t bound) const {
    const auto run_or_idle = [&](Frame& frame, Value iteration, const Values& values) {
      const Values arguments = body.arguments(frame, chain(values, Values{iteration}));
      Builder idle;
      const Region unchanged = make_region(idle.finish(sublist(idle.inputs(types_of(arguments)), 0, 1 + carried())));
      return frame.builder().add_multiple(op::kIf, chain(Values{values[0]}, arguments), {},
                                          {with_arguments(*body.region, arguments, 1), unchanged});
    };
    return sublist(add_scan(n_, chain(Values{first_condition()}, tensors_of(initial_)), {}, bound, run_or_idle), 1);
  }

  // Runs until the exit, or `limit` times. Returns the number of iterations, then the carried values that are `kept`,
  // which must not depend on the others.
  Values until_exit(const Closure& body, Value limit, const Flags& kept) const {
    const Value zero = scalar(n_.builder(), DType::kI64, 0);
    const Values state = chain(Values{zero}, flagged(tensors_of(initial_), kept));
    const Closure counting = make_closure(n_, types_of(state), [&](Frame& frame, const Values& values) {
      Values own;
      for (int64_t i = 0, next = 1; i < carried(); ++i) {
        own.push_back(kept[i] ? values[next++] : full(frame.builder(), initial_[i].tensor().type(), 0));
      }
      const Values outputs =
          replay(frame.builder(), *body.region, body.arguments(frame, chain(own, Values{values[0]})));
      const Value count = values[0] + 1;
      return chain(Values{outputs[0] & (count < frame.capture(limit)), count},
                   flagged(sublist(outputs, 1, 1 + carried()), kept));
    });
    return n_.builder().add_multiple(
        op::kWhile, chain(Values{first_condition() & (zero < limit)}, state, counting.captured), {}, {counting.region});
  }

  // The carried values that the condition depends on, however many iterations later. Often that is just a counter, and
  // then the number of iterations is known without the weights.
  Flags steering_values(const Graph& body) const {
    Graph part = body;
    for (Flags steers(carried());;) {
      part.outputs = chain(ValueIds{body.outputs[0]}, flagged(sublist(body.outputs, 1, 1 + carried()), steers));
      Flags reached = look_up(live_values(part), sublist(body.inputs, 0, carried()));
      if (reached == steers) return steers;
      steers = std::move(reached);
    }
  }

  // A scan of known length is best: its gradient takes linear time, and only it can stack rows.
  Values rolled(const Body& body) const {
    const Closure& closure = body.closure;
    if (n_.has(0) && !body.may_exit) {
      if (const std::optional<Values> results = attempt(n_, [&] { return fixed_length(closure, trip_count()); })) {
        return *results;
      }
    }
    const bool stacks = std::ssize(body_.outputs) > 1 + carried();
    const Value limit = n_.has(0) ? as_scalar(n_[0]) : n_.constant(from_ints({DType::kI64, {}}, {INT64_MAX}));
    const Value count = until_exit(closure, minimum(limit, kMaxCounted + 1), steering_values(*closure.region))[0];
    if (stacks || n_.is_constant(count)) {
      const int64_t length = to_ints(n_.evaluate(count))[0];
      if (length <= kMaxCounted) return fixed_length(closure, length);
      check(!stacks, "it stacks its outputs, and runs past the limit of {} iterations", kMaxCounted);
    }
    if (n_.is_constant(limit) && trip_count() <= kMaxBound) return bounded(closure, trip_count());
    return sublist(until_exit(closure, limit, Flags(carried(), true)), 1);
  }

  // Without an iteration, the rows have the types that the first would have given them.
  Items empty_stacks() const {
    Items stacks = sublist(step(n_.frame(), scalar(n_.builder(), DType::kI64, 0), initial_), 1 + carried());
    for (Item& stack : stacks) stack = full(n_.builder(), stacked_type(stack.tensor().type(), 0), 0);
    return stacks;
  }

  Items unrolled() const {
    Items state = initial_;
    std::vector<Values> rows(body_.outputs.size() - 1 - carried());
    Value condition = first_condition();
    for (int64_t i = 0, count = trip_count(); i < count && holds(n_, condition); ++i) {
      check(i < affordable(kMaxUnrolled),
            "its shapes change, so it is unrolled, and it runs past the limit of {} iterations", kMaxUnrolled);
      const Items outputs = step(n_.frame(), scalar(n_.builder(), DType::kI64, static_cast<double>(i)), state);
      condition = outputs[0].tensor();
      state = sublist(outputs, 1, 1 + carried());
      for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(unsqueeze(outputs[1 + carried() + k].tensor(), {0}));
    }
    if (!rows.empty() && rows[0].empty()) return chain(state, empty_stacks());
    for (const Values& parts : rows) state.emplace_back(concat(parts, 0));
    return state;
  }

  const Context& n_;
  const GraphDef& body_;
  Items initial_;
};

}  // namespace

Operators control_operators() {
  return {
      {"If", if_node},
      {"Loop",
       [](Context& n) { return Loop(n).import(); },
       {},
       "stacked outputs whose number depends on trained weights; over 4,096 iterations whose shapes change"},
      {"Scan", scan_node, {}, "in opset 8, `sequence_lens` decides a shape"},
  };
}

}  // namespace gradloom::onnx
