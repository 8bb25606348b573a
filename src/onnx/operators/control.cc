// If, Scan and Loop. Each stays a region where shapes allow, and is otherwise resolved while importing.
#include "ir/rewrite.h"
#include "onnx/operators.h"
#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

// A loop whose shapes change has to be unrolled.
constexpr int64_t kMaxUnrolled = 4096;
// A greater trip count, on a loop that can exit early, is taken to mean "no bound".
constexpr int64_t kMaxBound = 4096;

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
};

// `build(frame, inputs)` makes a region's outputs from its own inputs.
template <class Build>
Closure make_closure(const Context& n, const Types& inputs, const Build& build) {
  Builder builder(n.builder().origin());
  Frame frame(builder, n.frame());
  const Values outputs = build(frame, builder.inputs(inputs));
  return {make_region(remove_dead_nodes(builder.finish(outputs))), frame.captured()};
}

// Tries to keep a node as a region. Where that fails, the failure is forgotten, and the caller resolves the node
// instead.
template <class Attempt>
std::optional<Values> as_region(const Context& n, const Attempt& attempt) {
  const auto blockers = n.blockers();
  try {
    return attempt();
  } catch (const Blocked&) {
    n.blockers() = blockers;
  } catch (const Error&) {
    n.blockers() = blockers;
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
    if (const std::optional<Values> results = as_region(n, [&] { return add_branch(n); })) return *results;
  }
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
    const Ints list = n.ints(name, Ints(i + 1, 0));
    check(i < std::ssize(list), "its attribute '{}' is too short", name);
    return list[i];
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
  for (int64_t i = 0; carried + i < std::ssize(results); ++i) {
    Value& stack = results[carried + i];
    stack = move_axis(setting("scan_output_directions", i) != 0 ? reverse(stack, 0) : stack, 0,
                      setting("scan_output_axes", i));
  }
  return results;
}

// In opset 8 every input and output has a batch axis in front.
Results scan_node(Context& n) {
  if (n.opset() >= 9) return scan_sequences(n, n.inputs(), "scan_input_directions");
  check(!n.has(0) && n.has(1), "sequence_lens is not supported");
  std::vector<Values> outputs(n.output_count());
  check(n[1].dim(0) <= kMaxUnrolled, "its batch is past the limit of {}", kMaxUnrolled);
  for (int64_t sample = 0; sample < n[1].dim(0); ++sample) {
    Values inputs;
    for (size_t i = 1; i < n.items().size(); ++i) inputs.push_back(squeeze(slice(n[i], 0, sample, sample + 1), {0}));
    const Values results = scan_sequences(n, inputs, "directions");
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
    const std::optional<Values> results = as_region(n_, [&] { return rolled(); });
    return results ? items_of(*results) : unrolled();
  }

 private:
  int64_t carried() const { return std::ssize(initial_); }
  Value first_condition() const { return n_.has(1) ? as_scalar(n_[1]) : scalar(n_.builder(), DType::kBool, 1); }
  int64_t trip_count() const { return n_.has(0) ? std::max<int64_t>(n_.input_int(0), 0) : INT64_MAX; }

  // The body only runs while the condition holds, so it is given a constant. Without a condition input, the body's
  // condition is ignored.
  Items step(Frame& frame, Value iteration, const Items& values) const {
    const Value is_true = scalar(frame.builder(), DType::kBool, 1);
    Items outputs = n_.import_subgraph(body_, frame, chain(Items{iteration, is_true}, values), iteration);
    outputs[0] = n_.has(1) ? as_scalar(outputs[0].tensor()) : is_true;
    return outputs;
  }

  Values fixed_length(int64_t length, bool& may_exit) const {
    return add_scan(n_, tensors_of(initial_), {}, length, [&](Frame& frame, Value iteration, const Values& values) {
      const Values outputs = tensors_of(step(frame, iteration, items_of(values)));
      may_exit = !frame.is_constant(outputs[0]) || to_ints(frame.evaluate(outputs[0]))[0] == 0;
      return sublist(outputs, 1);
    });
  }

  // Runs `bound` iterations, of which those after the exit do nothing. So each can save for the backward pass.
  Values bounded(int64_t bound) const {
    const Values state = chain(Values{first_condition()}, tensors_of(initial_));
    const Type index = {DType::kI64, {}};
    const Closure body =
        make_closure(n_, chain(types_of(state), Types{index}), [&](Frame& frame, const Values& values) {
          return tensors_of(step(frame, values.back(), items_of(sublist(values, 1, 1 + carried()))));
        });
    return sublist(add_scan(n_, state, {}, bound,
                            [&](Frame& frame, Value iteration, const Values& values) {
                              Values arguments = chain(values, Values{iteration});
                              for (const Value value : body.captured) arguments.push_back(frame.capture(value));
                              Builder idle;
                              const Region unchanged =
                                  make_region(idle.finish(sublist(idle.inputs(types_of(arguments)), 0, 1 + carried())));
                              return frame.builder().add_multiple(op::kIf, chain(Values{values[0]}, arguments), {},
                                                                  {body.region, unchanged});
                            }),
                   1);
  }

  // Returns the number of iterations, then the carried values.
  Values unbounded() const {
    const Value zero = scalar(n_.builder(), DType::kI64, 0);
    const Values state = chain(Values{zero}, tensors_of(initial_));
    const auto in_range = [&](Frame& frame, Value condition, Value iteration) {
      return n_.has(0) ? condition & (iteration < frame.capture(as_scalar(n_[0]))) : condition;
    };
    const Closure body = make_closure(n_, types_of(state), [&](Frame& frame, const Values& values) {
      const Values outputs = tensors_of(step(frame, values[0], items_of(sublist(values, 1))));
      const Value next = values[0] + 1;
      return chain(Values{in_range(frame, outputs[0], next), next}, sublist(outputs, 1, 1 + carried()));
    });
    return n_.builder().add_multiple(op::kWhile,
                                     chain(Values{in_range(n_.frame(), first_condition(), zero)}, state, body.captured),
                                     {}, {body.region});
  }

  Values rolled() const {
    const bool stacks = std::ssize(body_.outputs) > 1 + carried();
    const std::optional<Values> plain = as_region(n_, [&] {
      bool may_exit = false;
      Values results = fixed_length(trip_count(), may_exit);
      check(!may_exit && n_.is_constant(first_condition()) && holds(n_, first_condition()), "it can exit early");
      return results;
    });
    if (plain) return *plain;
    if (stacks) {  // the outputs' shapes depend on the number of iterations
      bool may_exit = false;
      return fixed_length(to_ints(n_.evaluate(unbounded()[0]))[0], may_exit);
    }
    const bool has_bound = n_.has(0) && n_.is_constant(n_[0]) && trip_count() <= kMaxBound;
    return has_bound ? bounded(trip_count()) : sublist(unbounded(), 1);
  }

  Items unrolled() const {
    Items state = initial_;
    std::vector<Values> rows(body_.outputs.size() - 1 - carried());
    Value condition = first_condition();
    for (int64_t i = 0, count = trip_count(); i < count && holds(n_, condition); ++i) {
      check(i < kMaxUnrolled, "its shapes change, so it is unrolled, and it runs past the limit of {} iterations",
            kMaxUnrolled);
      const Items outputs = step(n_.frame(), scalar(n_.builder(), DType::kI64, static_cast<double>(i)), state);
      condition = outputs[0].tensor();
      state = sublist(outputs, 1, 1 + carried());
      for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(unsqueeze(outputs[1 + carried() + k].tensor(), {0}));
    }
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
      {"Loop", [](Context& n) { return Loop(n).import(); }},
      {"Scan", scan_node, {}, "`sequence_lens` in opset 8"},
  };
}

}  // namespace gradloom::onnx
