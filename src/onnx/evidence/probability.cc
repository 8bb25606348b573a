#include "onnx/evidence/probability.h"

#include <cmath>

#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

using enum ScalarOp;

// The allowance for rounding, and for the epsilons that keep a probability off 0 and 1.
constexpr double kSlack = 1e-3;

struct Range {
  // What all the data in a value has come through. Of two, the later in this list counts.
  enum class Through : std::uint8_t { kNoData, kSoftmax, kSigmoid, kOther };

  double low = -INFINITY;
  double high = INFINITY;
  Through through = Through::kOther;
};
using Through = Range::Through;

Range spanning(std::initializer_list<double> ends, Through through) {
  Range range = {INFINITY, -INFINITY, through};
  for (const double end : ends) {
    if (std::isnan(end)) continue;  // zero times infinity, which the other ends enclose
    range.low = std::min(range.low, end);
    range.high = std::max(range.high, end);
  }
  return range.low <= range.high ? range : Range{.through = through};
}

Range either(const Range& a, const Range& b) {
  return spanning({a.low, a.high, b.low, b.high}, std::max(a.through, b.through));
}

class Ranges {
 public:
  explicit Ranges(const Graph& graph, const std::vector<Range>& inputs = {})
      : graph_(graph), ranges_(graph.values.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) ranges_[graph.inputs[i]] = inputs[i];
    for (const Node& node : graph.nodes) {
      for (size_t i = 0; i < node.results.size(); ++i) ranges_[node.results[i]] = of(node, i);
    }
  }

  const Range& of_output(size_t output) const { return ranges_[graph_.outputs[output]]; }

 private:
  bool is(ValueId value, const Op& op) const {
    return graph_.producer(value) != nullptr && graph_.producer(value)->is(op);
  }
  bool is(ValueId value, ScalarOp op) const { return is(value, elementwise_op(op)); }
  ValueId operand(ValueId value, size_t index) const { return graph_.producer(value)->operands[index]; }

  // Before what only moves or converts a value, or guards it against zero.
  ValueId unwrapped(ValueId value) const {
    for (const Node* node = graph_.producer(value); node != nullptr; node = graph_.producer(value)) {
      const bool guards = node->is(elementwise_op(kAdd)) || node->is(elementwise_op(kMax));
      if (guards && ranges_[node->operands[0]].through == Through::kNoData) {
        value = node->operands[1];
      } else if ((guards && ranges_[node->operands[1]].through == Through::kNoData) || moves(*node)) {
        value = node->operands[0];
      } else if (node->is(elementwise_op(kSelect)) && ranges_[node->operands[1]].through == Through::kNoData) {
        value = node->operands[2];
      } else {
        break;
      }
    }
    return value;
  }

  static bool moves(const Node& node) {
    return is_view(node) || node.is(op::kStopGradient) || node.is(elementwise_op(kConvert));
  }

  bool is_sum_of(ValueId sum, ValueId parts) const {
    sum = unwrapped(sum);
    if (!is(sum, op::kReduceSum) || ranges_[parts].low < 0) return false;
    const ValueId summed = unwrapped(operand(sum, 0));
    return unwrapped(is(summed, kAbs) ? operand(summed, 0) : summed) == unwrapped(parts);
  }

  // As exp(z) is of 1 + exp(z). The exporter may have computed it twice.
  bool is_part_of(ValueId part, ValueId sum) const {
    if (!is(sum, kAdd) || ranges_[operand(sum, 0)].low < 0 || ranges_[operand(sum, 1)].low < 0) return false;
    return is_same(part, operand(sum, 0)) || is_same(part, operand(sum, 1));
  }
  bool is_same(ValueId a, ValueId b) const {
    return a == b || (is(a, kExp) && is(b, kExp) && operand(a, 0) == operand(b, 0));
  }

  bool is_share(const Node& node) const {
    const ValueId a = node.operands[0];
    const ValueId b = node.operands[1];
    const auto inverts_sum_of = [&](ValueId factor, ValueId parts) {
      factor = unwrapped(factor);
      return is(factor, kDiv) && ranges_[operand(factor, 0)].high == 1 && is_sum_of(operand(factor, 1), parts);
    };
    return node.is(elementwise_op(kDiv)) ? is_sum_of(b, a) : inverts_sum_of(a, b) || inverts_sum_of(b, a);
  }

  // The logarithm of a sum of exponentials, perhaps with the shift that kept those small added back.
  bool is_log_sum_exp(ValueId value, bool may_shift = true) const {
    value = unwrapped(value);
    if (may_shift && is(value, kAdd))
      return is_log_sum_exp(operand(value, 0), false) || is_log_sum_exp(operand(value, 1), false);
    if (!is(value, kLog)) return false;
    const ValueId sum = unwrapped(operand(value, 0));
    return is(sum, op::kReduceSum) && is(unwrapped(operand(sum, 0)), kExp);
  }

  Range of(const Node& node, size_t result) const {
    const auto in = [&](size_t i) -> const Range& { return ranges_[node.operands[i]]; };
    if (node.is(op::kConstant)) return of_constant(node.attributes[attr::kValue]);
    if (node.is(op::kSoftmax)) return {0, 1, Through::kSoftmax};
    if (node.is(op::kLogSoftmax)) return {-INFINITY, 0, Through::kSoftmax};
    if (node.is(op::kIf)) {
      const std::vector<Range> inputs = look_up(ranges_, sublist(node.operands, 1));
      return either(Ranges(*node.regions[0], inputs).of_output(result),
                    Ranges(*node.regions[1], inputs).of_output(result));
    }
    if (node.op->kind == OpKind::kElementwise && !moves(node)) return of_arithmetic(node);
    if (node.is(op::kReduceSum)) {
      const int64_t rows = std::max<int64_t>(graph_.type(node.results[0]).size(), 1);
      const auto count = static_cast<double>(graph_.type(node.operands[0]).size()) / static_cast<double>(rows);
      return spanning({in(0).low * count, in(0).high * count}, in(0).through);
    }
    if (node.is(op::kConcat) || node.is(op::kPad)) {
      Range range = in(0);
      for (size_t i = 1; i < node.operands.size(); ++i) range = either(range, in(i));
      return range;
    }
    const bool picks = moves(node) || node.is(op::kGather) || node.is(op::kMaxPool) || node.is(op::kReduceMax) ||
                       node.is(op::kReduceMin);
    if (picks && result == 0) return in(0);
    // A mixture of probabilities, whose weights may or may not sum to one.
    const bool mixes =
        (node.is(op::kMatmul) || node.is(op::kConv)) && node.operands.size() == 2 && in(0).low >= 0 && in(1).low >= 0;
    return mixes ? Range{0, INFINITY, std::max(in(0).through, in(1).through)} : Range();
  }

  static Range of_constant(const Tensor& value) {
    constexpr int64_t kLargest = 1 << 16;
    if (value.size() == 0 || value.size() > kLargest) return {.through = Through::kNoData};
    const auto [low, high] = std::ranges::minmax(to_doubles(value));
    return spanning({low, high}, Through::kNoData);
  }

  Range of_arithmetic(const Node& node) const {
    const Range a = ranges_[node.operands.front()];
    const Range b = ranges_[node.operands[std::min<size_t>(1, node.operands.size() - 1)]];
    const Range c = ranges_[node.operands.back()];
    const Through both = std::max(a.through, b.through);
    switch (node.op->scalar) {
      case kSigmoid: return {0, 1, a.through == Through::kNoData ? a.through : Through::kSigmoid};
      case kTanh:
      case kErf: return {-1, 1, both == Through::kNoData ? both : Through::kOther};
      case kExp: return {std::exp(a.low), std::exp(a.high), a.through};
      case kLog: return {std::log(std::max(a.low, 0.0)), std::log(std::max(a.high, 0.0)), a.through};
      case kLog1p: return {std::log1p(std::max(a.low, -1.0)), std::log1p(std::max(a.high, -1.0)), a.through};
      case kSqrt: return {std::sqrt(std::max(a.low, 0.0)), std::sqrt(std::max(a.high, 0.0)), a.through};
      case kNeg: return {-a.high, -a.low, a.through};
      case kRelu: return {std::max(a.low, 0.0), std::max(a.high, 0.0), a.through};
      case kAbs: return {0, std::max(-a.low, a.high), a.through};
      case kAdd: return spanning({a.low + b.low, a.high + b.high}, both);
      case kSub:
        if (is_log_sum_exp(node.operands[1])) return {-INFINITY, 0, Through::kSoftmax};
        return spanning({a.low - b.high, a.high - b.low}, both);
      case kMul:
        if (is_share(node)) return {0, 1, Through::kSoftmax};
        if (node.operands[0] == node.operands[1]) return {0, std::max(a.low * a.low, a.high * a.high), both};
        return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high}, both);
      case kDiv:
        if (is_share(node)) return {0, 1, Through::kSoftmax};
        if (is_part_of(node.operands[0], node.operands[1])) return {0, 1, Through::kSigmoid};
        if (b.low < 0 && b.high >= 0) return {.through = both};
        return spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high}, both);
      case kPow:
        if (a.low < 0) return {b.low == 2 && b.high == 2 ? 0 : -INFINITY, INFINITY, both};
        return spanning(
            {std::pow(a.low, b.low), std::pow(a.low, b.high), std::pow(a.high, b.low), std::pow(a.high, b.high)}, both);
      case kMax: return {std::max(a.low, b.low), std::max(a.high, b.high), both};
      case kMin: return {std::min(a.low, b.low), std::min(a.high, b.high), both};
      case kClamp:
        return {std::min(std::max(a.low, b.low), c.low), std::min(std::max(a.high, b.high), c.high), a.through};
      case kSelect: return of_select(node);
      default: return {.through = both == Through::kNoData ? both : Through::kOther};
    }
  }

  // select(a < b, b, a) is the greater of the two, and select(b < a, b, a) the lesser.
  Range of_select(const Node& node) const {
    const Range& b = ranges_[node.operands[1]];
    const Range& a = ranges_[node.operands[2]];
    const Through both = std::max(a.through, b.through);
    const ValueId test = node.operands[0];
    if (is(test, kLess)) {
      if (operand(test, 0) == node.operands[2] && operand(test, 1) == node.operands[1])
        return {std::max(a.low, b.low), std::max(a.high, b.high), both};
      if (operand(test, 1) == node.operands[2] && operand(test, 0) == node.operands[1])
        return {std::min(a.low, b.low), std::min(a.high, b.high), both};
      // As in a softplus, which gives its argument only where that is large.
      if (operand(test, 1) == node.operands[1])
        return either(a, {std::max(b.low, ranges_[operand(test, 0)].low), b.high, b.through});
    }
    return either(a, b);
  }

  const Graph& graph_;
  std::vector<Range> ranges_;
};

}  // namespace

Evidence<bool> about_probability(const Trial& trial, bool exclude) {
  const Range range = Ranges(trial.graph).of_output(0);
  const bool is_within = range.low >= -kSlack && range.high <= 1 + kSlack;
  const bool is_activated = range.through == Through::kSoftmax || range.through == Through::kSigmoid;
  Evidence<bool> evidence;
  if (is_within && (!exclude || range.through == Through::kSoftmax)) {
    evidence.add(Strength::kProof, true, "its formula keeps it between 0 and 1");
  } else if (is_within) {
    evidence.add(Strength::kSuggestion, true, "it lies between 0 and 1, but nothing makes its classes sum to 1");
  } else if (is_activated && range.low >= -kSlack) {
    evidence.add(Strength::kSuggestion, true, "it is made of probabilities, but may be greater than 1");
  } else if (!exclude && (range.low >= -kSlack || range.high <= kSlack)) {
    evidence.add(Strength::kSuggestion, true, "it has one sign only, which logits for bce would not");
  } else {
    evidence.add(Strength::kProof, false, "nothing keeps it between 0 and 1");
  }
  return evidence;
}

}  // namespace gradloom::onnx
