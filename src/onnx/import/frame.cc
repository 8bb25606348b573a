#include "onnx/import/scope.h"
#include "ops/constant.h"

namespace gradloom::onnx {

Value Item::tensor() const {
  check(kind == Kind::kTensor, "expected a tensor, found {}", kind == Kind::kSequence ? "a sequence" : "nothing");
  return values[0];
}

Frame::Frame(Builder& builder, const ImportRequest& request)
    : builder_(builder), request_(request), evaluator_(builder.graph()) {}

Frame::Frame(Builder& builder, Frame& parent) : Frame(builder, parent.request_) { parent_ = &parent; }

Value Frame::capture(Value value) {
  if (&value.builder() == &builder_) return value;
  if (value.is(op::kConstant)) return constant(builder_, value.attributes()[attr::kValue]);
  value = parent_->capture(value);
  const auto index = std::ranges::find(captured_, value) - captured_.begin();
  if (index == std::ssize(captured_)) {
    captured_.push_back(value);
    captures_.push_back(builder_.input(value.type()));
  }
  return captures_[index];
}

Value Frame::outer(ValueId input) const {
  const auto index = std::ranges::find(captures_, input, &Value::id) - captures_.begin();
  return index == std::ssize(captures_) ? Value() : captured_[index];
}

Tensor Frame::evaluate(Value value) {
  for (const ValueId input : evaluator_.unknown_inputs(value.id())) {
    check(is_top() || outer(input), "a shape depends on a value that changes from one iteration to the next");
    evaluator_.bind(input, is_top() ? request_.specialize({builder_, input}) : parent_->evaluate(outer(input)));
  }
  return evaluator_.get(value.id());
}

bool Frame::is_constant(Value value) {
  return std::ranges::all_of(evaluator_.unknown_inputs(value.id()),
                             [&](ValueId input) { return outer(input) && parent_->is_constant(outer(input)); });
}

}  // namespace gradloom::onnx
