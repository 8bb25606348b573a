#include "onnx/import/operators/levels.h"

#include <map>
#include <set>

#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

using enum ScalarOp;

// Zeros with the gradient of x.
Value gradient_only(Value x) { return x - stop_gradient(x); }

// Whether make_levels made x. No ONNX operator expands to this pattern otherwise.
bool is_quantized(Value x) {
  if (!x.is(kConvert) || !x.operand(0).is(kAdd)) return false;
  const Value sum = x.operand(0);
  return sum.operand(0).is(op::kStopGradient) && sum.operand(1).is(kSub) &&
         sum.operand(1).operand(1).is(op::kStopGradient);
}

// The positions of the operands whose levels reach x, by an operation that means the same on floats.
Ints level_operands(Value x) {
  const auto is_one_of = [&](const auto&... ops) { return (x.is(ops) || ...); };
  if (!is_integer(x.dtype())) return {};
  if (x.is(op::kGather) || (x.is(kConvert) && is_integer(x.operand(0).dtype()))) return {0};
  if (x.is(kSelect)) return {1, 2};
  const bool passes = is_one_of(op::kReshape, op::kTranspose, op::kBroadcast, op::kSlice, op::kPad, op::kConcat,
                                op::kReduceSum, op::kReduceMax, op::kReduceMin) ||
                      is_one_of(kAdd, kSub, kMul, kNeg, kMax, kMin, kRelu, kClamp);
  return passes ? iota(0, std::ssize(x.producer()->operands)) : Ints();
}

// x, and the values that pass levels on to it, in order of definition.
std::set<ValueId> ancestry(Value x) {
  std::set<ValueId> found;
  for (Values pending = {x}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!found.insert(next.id()).second) continue;
    for (const int64_t position : level_operands(next)) pending.push_back(next.operand(position));
  }
  return found;
}

// x computed again from its quantizers, in f32. Empty if it has none.
Value float_twin(Value x) {
  Builder& builder = x.builder();
  std::map<ValueId, Value> twins;
  for (const ValueId id : ancestry(x)) {
    const Value value(builder, id);
    if (is_quantized(value)) twins[id] = convert(value.operand(0), DType::kF32);
    const Ints levels = level_operands(value);
    if (std::ranges::none_of(levels, [&](int64_t i) { return twins.contains(value.operand(i).id()); })) continue;
    Values operands;
    for (const ValueId operand : value.producer()->operands) operands.emplace_back(builder, operand);
    for (const int64_t i : levels) {
      const auto twin = twins.find(operands[i].id());
      operands[i] = twin != twins.end() ? twin->second : convert(operands[i], DType::kF32);
    }
    twins[id] = value.is(kConvert) ? operands[0] : builder.copy(*value.producer(), operands)[0];
  }
  return twins[x.id()];
}

}  // namespace

Value make_levels(Value rounded, Value unrounded, DType dtype) {
  const Value whole = stop_gradient(rounded);
  return convert(whole + gradient_only(unrounded), dtype);
}

Value convert_levels(Value x, DType dtype) {
  const Value exact = convert(x, dtype);
  const Value twin = is_integer(x.dtype()) && is_float(dtype) ? float_twin(x) : Value();
  return twin ? exact + convert(gradient_only(twin), dtype) : exact;
}

}  // namespace gradloom::onnx
