#include "compiler/random_graph.h"

#include <random>

#include "ops/ops.h"

namespace gradloom::test {
namespace {

// Draws are made in statements of their own, since compilers differ in the order that they evaluate arguments.
class Generator {
 public:
  Generator(std::mt19937& random, int64_t elements, int depth) : random_(random), elements_(elements), depth_(depth) {}

  Graph graph() {
    Shape shape;
    for (int64_t rest = elements_, rank = below(5); rank > 0; --rank) {
      shape.push_back(rank == 1 ? rest - below(rest / 2 + 1) : 1 + below(std::min<int64_t>(rest, 7)));
      rest /= shape.back();
    }
    input(shuffled(shape));
    grow(3 + below(14));
    Values outputs = {pool_.back()};
    while (chance(2)) outputs.push_back(one_of(pool_));
    return builder_.finish(outputs);
  }

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  bool chance(int64_t one_in) { return below(one_in) == 0; }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[below(std::ssize(items))];
  }

  Ints shuffled(Ints items) {
    for (int64_t i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
    return items;
  }
  Ints some_axes(int64_t rank) {
    Ints axes = iota(0, rank);
    std::erase_if(axes, [&](int64_t) { return chance(2); });
    return axes;
  }

  Value input(const Shape& shape) { return pool_.emplace_back(builder_.input({DType::kF32, shape})); }

  // An earlier value, a number, or a new input that is broadcast or transposed.
  Value partner(const Shape& shape) {
    Values alike = pool_;
    std::erase_if(alike, [&](Value x) { return x.size() != element_count(shape); });
    if (!alike.empty() && chance(2)) return reshape(one_of(alike), shape);
    if (chance(5)) return full(builder_, {DType::kF32, shape}, one_of<double>({0, 1, -0.5}));
    const Ints axes = some_axes(std::ssize(shape));
    const Ints permutation = shuffled(iota(0, std::ssize(shape) - std::ssize(axes)));
    return broadcast(transpose(input(pick(without(shape, axes), inverse_permutation(permutation))), permutation), shape,
                     axes);
  }

  void grow(int64_t steps) {
    using Step = Value (Generator::*)(Value);
    const std::vector<Step> kinds = {&Generator::unary,    &Generator::unary,      &Generator::binary,
                                     &Generator::binary,   &Generator::binary,     &Generator::reshaped,
                                     &Generator::reshaped, &Generator::transposed, &Generator::transposed,
                                     &Generator::sliced,   &Generator::widened,    &Generator::reduced,
                                     &Generator::reduced,  &Generator::indexed,    &Generator::multiplied,
                                     &Generator::windowed, &Generator::composite,  &Generator::controlled};
    for (; steps > 0; --steps) {
      const Value x = chance(4) ? one_of(pool_) : pool_.back();
      const Value y = (this->*one_of(kinds))(x);
      pool_.push_back(y.size() <= 3 * elements_ ? y : x);
    }
  }

  Value unary(Value x) {
    using enum ScalarOp;
    if (chance(8)) return convert(sin(convert(x, DType::kF64)), DType::kF32);
    if (chance(8)) return pow(tanh(x), one_of<double>({1, 2, 3}));
    if (chance(8)) return x * (1 + erf(x / std::sqrt(2.0))) * 0.5;
    if (chance(8)) return x * sin(convert(positions(builder_, x.shape()), DType::kF32));
    return elementwise(one_of<ScalarOp>({kTanh, kSigmoid, kSin, kNeg, kErf, kGeluTanh}), {x});
  }

  // Kinks lie away from 0 and from ties, where rounding alone would choose the side.
  Value binary(Value x) {
    const Value other = partner(x.shape());
    switch (below(7)) {
      case 0: return x + other;
      case 1: return other - x;
      case 2: return x * other;
      case 3: return x / (square(other) + 1);
      case 4: return maximum(x, other + 0.137);
      case 5: return relu(x + 0.291) * other;
      default: return select(x > 0.173, other, -x);
    }
  }

  Value transposed(Value x) { return transpose(x, shuffled(iota(0, x.rank()))); }

  // Splits and merges neighbouring axes, or deals the factors out anew.
  Value reshaped(Value x) {
    Ints factors;
    for (int64_t length : x.shape()) {
      for (const int64_t prime : {2, 3, 5}) {
        if (length % prime == 0) length /= factors.emplace_back(prime);
      }
      factors.push_back(length);
    }
    Shape shape;
    for (const int64_t factor : chance(3) ? shuffled(factors) : factors) {
      if (shape.empty() || (shape.size() < 5 && chance(2))) shape.push_back(1);
      shape.back() *= factor;
    }
    return reshape(x, shape);
  }

  Value sliced(Value x) {
    Shape shape = x.shape();
    Ints starts(x.rank(), 0);
    Ints steps(x.rank(), 1);
    for (const int64_t axis : some_axes(x.rank())) {
      const int64_t step = steps[axis] = one_of<int64_t>({1, 1, 2, -1, -3});
      const int64_t skipped = below(ceil_div(shape[axis], 2));
      starts[axis] = step > 0 ? skipped : shape[axis] - 1 - skipped;
      shape[axis] = ceil_div(shape[axis] - skipped, std::abs(step));
    }
    const Value part = slice(x, shape, starts, steps);
    return chance(4) ? pad(part, partner({}), x.shape(), starts, steps) : part;
  }

  Value widened(Value x) {
    const int64_t axis = below(x.rank() + 1);
    if (axis < x.rank() && chance(2)) return concat({x, partner(x.shape())}, axis);
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, 1 + below(std::max<int64_t>(elements_ / x.size(), 2)));
    return x.rank() < 5 ? broadcast(x, shape, {axis}) : x;
  }

  // The ramp parts values that would otherwise tie.
  Value without_ties(Value x) { return x + sin(convert(positions(builder_, x.shape()), DType::kF32)); }

  Value reduced(Value x) {
    const Ints axes = some_axes(x.rank());
    if (!axes.empty() && chance(6)) return cum_sum(x, axes[0]) / static_cast<double>(x.dim(axes[0]));
    const bool is_short = element_count(pick(x.shape(), axes)) < 100;
    const Value y = is_short && chance(3) ? reduce_max(without_ties(x), axes) : reduce_mean(x, axes);
    return chance(2) ? y : x - broadcast(y, x.shape(), axes);
  }

  Value indexed(Value x) {
    if (x.rank() == 0) return x;
    const int64_t axis = below(x.rank());
    Ints rows(1 + below(x.dim(axis) + 1));
    for (int64_t& row : rows) row = below(2 * x.dim(axis)) - x.dim(axis);
    const Value indices = constant(builder_, from_ints({DType::kI64, {std::ssize(rows)}}, rows));
    const Value taken = gather(x, indices, axis);
    if (chance(2)) return taken;
    const Op& op = chance(2) ? op::kScatter : op::kScatterAdd;
    return scatter(op, partner(x.shape()), indices, taken, axis);
  }

  Value multiplied(Value x) {
    if (x.rank() == 0) return x;
    const Shape batch = x.rank() > 2 && chance(2) ? sublist(x.shape(), 0, x.rank() - 2) : Shape();
    const int64_t columns = 1 + below(std::min<int64_t>(19, 2 * x.dim(-1)));
    const Value y = matmul(x, partner(chain(batch, Shape{x.dim(-1), columns})) / static_cast<double>(x.dim(-1)));
    return chance(2) ? y : y + partner({columns});
  }

  // Channels first, as the importer leaves it.
  Value windowed(Value x) {
    if (x.rank() < 3 || x.rank() > 5 || x.dim(1) > 40) return x;
    Window window;
    for (int64_t axis = 2; axis < x.rank(); ++axis) {
      const int64_t size = window.size.emplace_back(1 + below(3));
      window.strides.push_back(1 + below(2));
      window.dilations.push_back(1);
      window.pads_begin.push_back(size / 2);
      window.pads_end.push_back((size - 1) / 2);
    }
    const Value last = move_axis(x, 1, -1);
    if (chance(4)) return move_axis(max_pool(without_ties(last), window)[0], -1, 1);
    const int64_t groups = chance(3) ? x.dim(1) : 1;
    const Shape weights = chain(Shape{groups * (1 + below(3)), x.dim(1) / groups}, window.size);
    const auto terms = static_cast<double>(element_count(sublist(weights, 1)));
    return move_axis(conv(last, partner(weights) / terms, window, groups), -1, 1);
  }

  // Whole, or in the pieces that exporters write.
  Value composite(Value x) {
    if (x.rank() == 0) return x;
    const auto row_means = [](Value y) { return spread_last(reduce_mean(y, {-1}), y); };
    const Value vector = partner({x.dim(-1)});
    switch (below(5)) {
      case 0: return softmax(x, below(x.rank()));
      case 1: return tanh(log(softmax(x)));
      case 2: return batch_norm(x, vector, {}, 0.5)[0];
      case 3: {
        const Value y = chance(2) ? x : x - row_means(x);
        return y / spread_last(sqrt(reduce_mean(square(y), {-1}) + 0.5), y) * vector + vector;
      }
      default: {
        if (x.rank() < 3 || x.dim(-2) > 40) return x;
        Value scores = matmul(x, matrix_transpose(partner(x.shape()))) / static_cast<double>(x.dim(-1));
        if (chance(2)) scores = scores + partner(scores.shape());
        return matmul(softmax(scores), x);
      }
    }
  }

  // A region that maps x, and whatever else it comes to want, to a value like x.
  Values grow_region(Value x) {
    const Value first = input(x.shape());
    grow(1 + below(4));
    const Value last = pool_.back();
    return {tanh(first + (last.size() == x.size() ? reshape(last, x.shape()) : mean_all(last))), last};
  }

  Values arguments_for(const Graph& region, Values given) {
    for (const Type& type : sublist(region.types(region.inputs), std::ssize(given))) {
      given.push_back(partner(type.shape));
    }
    return given;
  }

  Value controlled(Value x) {
    if (depth_ == 2 || x.size() > 2000) return x;
    Generator inner(random_, elements_, depth_ + 1);
    Builder& body = inner.builder_;
    switch (below(4)) {
      case 0: {
        const Region region = make_region(body.finish(inner.grow_region(x)));
        const Values arguments = arguments_for(*region, {x});
        return one_of(builder_.add_multiple(op::kCall, arguments, {{"recompute", below(2)}}, {region}));
      }
      case 1: {
        const Region region = make_region(body.finish({inner.grow_region(x)[0]}));
        Builder other;
        const Region identity = make_region(other.finish({other.inputs_like(*region)[0]}));
        const Values arguments = chain(Values{mean_all(x) > 0.037}, arguments_for(*region, {x}));
        return builder_.add_multiple(op::kIf, arguments, {}, {region, identity})[0];
      }
      case 2: {
        const Value count = body.input({DType::kI64, {}}) - 1;
        const Region region = make_region(body.finish({count > 0, count, inner.grow_region(x)[0]}));
        const Value trips = scalar(builder_, DType::kI64, static_cast<double>(below(4)));
        const Values arguments = arguments_for(*region, {trips, x});
        return builder_.add_multiple(op::kWhile, chain(Values{trips > 0}, arguments), {}, {region})[1];
      }
      default: {
        const Value older = inner.input(x.shape());
        const Values grown = inner.grow_region(x);
        const Region region = make_region(body.finish({grown[0], older, grown[1]}));
        const ScanLayout layout = {2, region->inputs.size() > 2 ? 1 : 0, 1 + below(3), chance(2)};
        Values given = {x, partner(x.shape())};
        if (layout.scanned > 0) {
          given.push_back(partner(stacked_type(region->type(region->inputs[2]), layout.length).shape));
        }
        return one_of(builder_.add_multiple(op::kScan, arguments_for(*region, given), layout.attributes(), {region}));
      }
    }
  }

  std::mt19937& random_;
  int64_t elements_;
  int depth_;
  Builder builder_;
  Values pool_;
};

}  // namespace

Graph random_graph(unsigned seed, int64_t elements) {
  std::mt19937 random(seed);
  return Generator(random, elements, 0).graph();
}

}  // namespace gradloom::test
