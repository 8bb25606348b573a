// RNN, GRU and LSTM. Each direction is one product that projects the whole input, and then one scan.
#include "onnx/import/operators/activation.h"
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

enum RecurrentInput : std::uint8_t {
  kX,
  kWeights,
  kRecurrence,
  kBias,
  kLengths,
  kInitialState,
  kInitialCell,
  kPeepholes
};

// What a cell sees of one time step. Gates lie side by side, in ONNX's order.
struct Step {
  const Context& n;
  std::vector<Activation> activations;
  Values state;     // the hidden state, and then an LSTM's cell state
  Value projected;  // the input's share of every gate, with the biases that can be added early
  Value recurrence;
  Value extra;  // a GRU's late bias or an LSTM's peepholes, if it has them

  // Gates [first, first + count) of the last axis.
  Value gates(Value x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, first * hidden(), (first + count) * hidden());
  }
  // The share of `h` in those gates.
  Value recurrent(Value h, int64_t first, int64_t count = 1) const {
    return product(h, false, slice(recurrence, 0, first * hidden(), (first + count) * hidden()), true);
  }
  Value activate(size_t which, Value x) const {
    return activations[which](n.has_attribute("clip") ? clamp(x, -n.number("clip"), n.number("clip")) : x);
  }
  int64_t hidden() const { return recurrence.dim(1); }
};

Values plain_step(const Step& s) { return {s.activate(0, s.projected + s.recurrent(s.state[0], 0))}; }

bool resets_late(const Context& n) { return n.flag("linear_before_reset"); }

Values gru_step(const Step& s) {
  const Value h = s.state[0];
  const Value recurrent = s.recurrent(h, 0, resets_late(s.n) ? 3 : 2);
  const auto gate = [&](int64_t i) {
    const Value projected = s.gates(s.projected, i);
    return s.activate(0, projected + s.gates(recurrent, i));
  };
  const Value update = gate(0);
  const Value reset = gate(1);
  const Value memory = resets_late(s.n) ? reset * (s.gates(recurrent, 2) + s.extra) : s.recurrent(reset * h, 2);
  const Value candidate = s.activate(1, s.gates(s.projected, 2) + memory);
  return {candidate + update * (h - candidate)};
}

Values lstm_step(const Step& s) {
  const Value sums = s.projected + s.recurrent(s.state[0], 0, 4);
  const auto gate = [&](int64_t i, Value cell) {
    const Value sum = s.gates(sums, i);
    return s.activate(0, s.extra ? sum + s.gates(s.extra, i) * cell : sum);
  };
  const Value input = gate(0, s.state[1]);
  const Value kept = (s.n.flag("input_forget") ? 1 - input : gate(2, s.state[1])) * s.state[1];
  const Value cell = kept + input * s.activate(1, s.gates(sums, 3));
  const Value output = gate(1, cell);
  return {output * s.activations[2](cell), cell};
}

struct Cell {
  Values (*step)(const Step&);
  int64_t gates;
  int64_t states;
  Names activations;
};

class Layer {
 public:
  Layer(const Context& n, Cell cell) : n_(n), cell_(std::move(cell)), is_batch_first_(n.flag("layout")) {
    check(n[kX].rank() == 3 && n[kRecurrence].rank() == 3, "its input and its weights should have three axes");
    check(n.integer("hidden_size", hidden()) == hidden(), "its hidden_size does not fit {}", n[kRecurrence].type());
    check(n.number("clip", 1) > 0, "its clip should be positive");
    x_ = time_first(at_least_f32(n[kX]));
    read_activations();
  }

  // The hidden state at every step, and then the last states.
  Values import() const {
    std::vector<Values> parts(1 + cell_.states);
    for (int64_t direction = 0; direction < directions(); ++direction) {
      const Values results = run(direction);
      parts[0].push_back(unsqueeze(results.back(), {1}));
      for (int64_t i = 0; i < cell_.states; ++i) parts[1 + i].push_back(unsqueeze(results[i], {0}));
    }
    Values outputs;
    for (const Values& part : parts) {
      const Value both = convert(concat(part, -3), n_[kX].dtype());
      outputs.push_back(is_batch_first_ ? move_axis(both, -2, 0) : both);
    }
    return outputs;
  }

 private:
  int64_t directions() const { return direction_ == "bidirectional" ? 2 : 1; }
  int64_t hidden() const { return n_[kRecurrence].dim(2); }
  int64_t width() const { return cell_.gates * hidden(); }
  Value time_first(Value x) const { return is_batch_first_ ? move_axis(x, 0, 1) : x; }

  void read_activations() {
    Names names = n_.texts("activations", Names());
    if (names.empty()) names = directions() == 2 ? chain(cell_.activations, cell_.activations) : cell_.activations;
    const int64_t each = std::ssize(cell_.activations);
    // RNN's default names two, whatever the direction.
    check(std::ssize(names) == each * directions() || std::ssize(names) == each * 2,
          "it should name {} activations for each direction", each);
    std::vector<double> alphas = n_.numbers("activation_alpha", std::vector<double>());
    std::vector<double> betas = n_.numbers("activation_beta", std::vector<double>());
    for (const std::string& name : names) activations_.push_back(named_activation(name, alphas, betas));
  }

  // One direction's part of an input, which is zeros if an optional one is left out.
  Value part_of(int64_t input, int64_t direction, const Shape& shape) const {
    if (input > kRecurrence && !n_.has(input)) return full(n_.builder(), {x_.dtype(), shape}, 0);
    const bool is_state = input == kInitialState || input == kInitialCell;
    const Value whole = is_state ? time_first(n_[input]) : n_[input];
    check(whole.shape() == chain(Shape{directions()}, shape), "its input {} is {}, expected {} for each direction",
          input, n_[input].type(), to_string(shape));
    return at_least_f32(reshape(slice(whole, 0, direction, direction + 1), shape));
  }

  // Whether each step is within each sample's length, as [steps, batch, 1].
  Value live_steps() const {
    const Value lengths = convert(reshape(n_[kLengths], {x_.dim(1), 1}), DType::kI64);
    return positions(n_.builder(), {x_.dim(0), 1, 1}) < lengths;
  }

  // The last states, and then the hidden state at every step.
  Values run(int64_t direction) const {
    Values state;
    for (int64_t i = 0; i < cell_.states; ++i) {
      state.push_back(part_of(kInitialState + i, direction, {x_.dim(1), hidden()}));
    }
    Values weights = {part_of(kRecurrence, direction, {width(), hidden()})};
    const Value biases = part_of(kBias, direction, {2 * width()});
    Value recurrent_bias = slice(biases, 0, width(), 2 * width());
    if (cell_.step == gru_step && resets_late(n_)) {
      weights.push_back(slice(recurrent_bias, 0, 2 * hidden(), width()));
      recurrent_bias = pad(slice(recurrent_bias, 0, 0, 2 * hidden()), 0, 0, hidden());
    }
    if (cell_.step == lstm_step && n_.has(kPeepholes)) {
      weights.push_back(part_of(kPeepholes, direction, {3 * hidden()}));
    }
    const Value bias = slice(biases, 0, 0, width()) + recurrent_bias;
    Values scanned = {matmul(x_, matrix_transpose(part_of(kWeights, direction, {width(), x_.dim(2)}))) + bias};
    if (n_.has(kLengths)) scanned.push_back(live_steps());

    const ScanLayout layout = {cell_.states, std::ssize(scanned), x_.dim(0), direction == 1 || direction_ == "reverse"};
    return n_.builder().add_multiple(op::kScan, chain(state, scanned, weights), layout.attributes(),
                                     {body(direction, state, scanned, weights)});
  }

  // Past a sample's length its state stands still, and its output is zero.
  Region body(int64_t direction, const Values& state, const Values& scanned, const Values& weights) const {
    Builder builder(n_.builder().origin());
    const int64_t each = std::ssize(cell_.activations);
    Step step = {n_, sublist(activations_, direction * each, (direction + 1) * each), builder.inputs(types_of(state))};
    step.projected = builder.input(row_type(scanned[0].type()));
    const Value is_live = scanned.size() > 1 ? builder.input(row_type(scanned[1].type())) : Value();
    step.recurrence = builder.input(weights[0].type());
    if (weights.size() > 1) step.extra = builder.input(weights[1].type());

    Values next = cell_.step(step);
    const Value output = is_live ? select(is_live, next[0], 0) : next[0];
    for (size_t i = 0; is_live && i < next.size(); ++i) next[i] = select(is_live, next[i], step.state[i]);
    return make_region(builder.finish(chain(next, Values{output})));
  }

  const Context& n_;
  Cell cell_;
  bool is_batch_first_;
  std::string direction_ = n_.choice("direction", "forward", {"forward", "reverse", "bidirectional"});
  Value x_;
  std::vector<Activation> activations_;
};

Results rnn(Context& n) { return Layer(n, {plain_step, 1, 1, {"Tanh"}}).import(); }
Results gru(Context& n) { return Layer(n, {gru_step, 3, 1, {"Sigmoid", "Tanh"}}).import(); }
Results lstm(Context& n) { return Layer(n, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}).import(); }

}  // namespace

Operators recurrent_operators() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace gradloom::onnx
