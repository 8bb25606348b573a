// From steps to instructions. register_machine.cc runs them.
#include "backends/cpu/kernels/register_run.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

namespace gradloom::cpu {
namespace {

using Code = RegisterRun::Code;
using Place = RegisterRun::Place;

// For the value in hand as the first argument, and as the second.
struct Codes {
  Code first;
  std::optional<Code> second;
};

std::optional<Codes> codes_for(ScalarOp op, DType argument) {
  using enum ScalarOp;
  if (argument == DType::kBool) {
    switch (op) {
      case kAnd: return Codes{Code::kAnd, Code::kAnd};
      case kOr: return Codes{Code::kOr, Code::kOr};
      case kNot: return Codes{Code::kNot};
      default: return {};
    }
  }
  switch (argument == DType::kF32 ? op : kConvert) {
    case kAdd: return Codes{Code::kAdd, Code::kAdd};
    case kSub: return Codes{Code::kSub, Code::kSubFrom};
    case kMul: return Codes{Code::kMul, Code::kMul};
    case kDiv: return Codes{Code::kDiv, Code::kDivInto};
    case kMax:
    case kClamp: return Codes{Code::kMax};
    case kMin: return Codes{Code::kMin};
    case kSqrt: return Codes{Code::kSqrt};
    case kNeg: return Codes{Code::kNeg};
    case kAbs: return Codes{Code::kAbs};
    case kRelu: return Codes{Code::kRelu};
    case kEqual: return Codes{Code::kEqual, Code::kEqual};
    case kLess: return Codes{Code::kLess, Code::kGreater};
    case kLessEqual: return Codes{Code::kLessEqual, Code::kGreaterEqual};
    case kSelect: return Codes{Code::kSelect};
    default: return {};
  }
}

Code by_type(DType dtype, Code floats) {
  const int offset = dtype == DType::kBool ? 1 : dtype == DType::kBF16 ? 2 : dtype == DType::kF16 ? 3 : 0;
  return static_cast<Code>(static_cast<int>(floats) + offset);
}

class Assembler {
 public:
  using Argument = RegisterRun::Argument;

  Assembler(std::span<const RegisterRun::Step> steps, const std::vector<int>& kept) {
    for (const RegisterRun::Step& step : steps) {
      for (const Argument& argument : step.arguments) ++unread_[argument.value];
    }
    for (const RegisterRun::Step& step : steps) {
      for (const Argument& argument : step.arguments) prefetch(argument);
      prefetch(step.result);
      add(step);
      // A 16-bit float is rounded only as it is stored.
      in_hand_ = is_half(step.result.dtype) ? kNothing : step.result.value;
      is_stored_ = std::ranges::count(kept, step.result.value) > 0;
      if (is_stored_) emit(by_type(step.result.dtype, Code::kStore), in_memory(step.result));
      is_stored_ = is_stored_ && step.result.dtype != DType::kBool;
    }
  }

  std::vector<RegisterRun::Instruction> instructions;

 private:
  static constexpr int kNothing = -1;

  void emit(Code code, Place first = {}, Place second = {}) { instructions.push_back({code, first, second}); }

  static Place in_memory(const Argument& x) {
    return {static_cast<std::int16_t>(x.value), static_cast<std::uint8_t>(x.is_uniform ? 0 : size_of(x.dtype)), false};
  }

  // A block reads each stream in a burst, which the processor's own prefetcher does not keep up with.
  void prefetch(const Argument& x) {
    if (x.is_stream && prefetched_.insert(x.value).second) emit(Code::kPrefetch, in_memory(x));
  }

  void spill() {
    if (in_hand_ == kNothing || is_stored_ || spills_.contains(in_hand_)) return;
    const Place place = {static_cast<std::int16_t>(spills_.size())};
    emit(Code::kStore, spills_[in_hand_] = place);
  }

  void take(const Argument& x) {
    if (in_hand_ == x.value) return;
    if (unread_[in_hand_] > 0) spill();
    const bool is_spilled = spills_.contains(x.value);
    emit(is_spilled ? Code::kLoad : by_type(x.dtype, Code::kLoad), is_spilled ? spills_[x.value] : in_memory(x));
    in_hand_ = x.value;
    is_stored_ = x.dtype != DType::kBool;
  }

  // Where an instruction can read x beside the value in hand.
  Place beside(const Argument& x) {
    if (x.dtype == DType::kBool && !spills_.contains(x.value)) take(x);
    if (in_hand_ == x.value) spill();
    return spills_.contains(x.value) ? spills_[x.value] : in_memory(x);
  }

  void add(const RegisterRun::Step& step) {
    std::vector<Argument> x = step.arguments;
    const std::optional<Codes> codes = codes_for(step.op, x.back().dtype);
    std::optional<Code> code = codes ? std::optional(codes->first) : std::nullopt;
    if (step.op == ScalarOp::kConvert && x[0].dtype == DType::kBool) code = Code::kToFloat;
    if (codes && codes->second && x[1].value == in_hand_) {
      code = codes->second;
      std::swap(x[0], x[1]);
    }
    if (step.op == ScalarOp::kSelect && (x[1].value == in_hand_ || x[2].value == in_hand_) &&
        spills_.contains(x[0].value)) {
      code = x[1].value == in_hand_ ? Code::kKeepIf : Code::kKeepUnless;
      x = code == Code::kKeepIf ? std::vector{x[1], x[0], x[2]} : std::vector{x[2], x[0], x[1]};
    }
    const bool squares = code == Code::kMul && x[0].value == x[1].value;
    const Place first = x.size() > 1 && !squares ? beside(x[1]) : Place();
    const Place second = x.size() > 2 ? beside(x[2]) : Place();
    take(x[0]);
    for (const Argument& argument : x) --unread_[argument.value];
    if (unread_[in_hand_] > 0) spill();
    if (step.op == ScalarOp::kClamp && x[1].is_uniform && x[2].is_uniform) return emit(Code::kClamp, first, second);
    if (code) emit(squares ? Code::kSquare : *code, first, second);
    if (step.op == ScalarOp::kClamp) emit(Code::kMin, second);
  }

  std::map<int, int> unread_;  // for each value, the arguments of steps to come that are it
  std::map<int, Place> spills_;
  std::set<int> prefetched_;
  int in_hand_ = kNothing;
  bool is_stored_ = false;  // the value in hand is at its address too, in the same form
};

}  // namespace

bool RegisterRun::can_hold(ScalarOp op, DType argument, DType result) {
  if (op != ScalarOp::kConvert) return codes_for(op, argument).has_value();
  const auto is_narrow = [](DType dtype) { return dtype == DType::kF32 || is_half(dtype); };
  return is_narrow(result) && (is_narrow(argument) || argument == DType::kBool) && argument != result;
}

RegisterRun::RegisterRun(std::span<const Step> steps, const std::vector<int>& kept)
    : instructions_(Assembler(steps, kept).instructions) {}

}  // namespace gradloom::cpu
