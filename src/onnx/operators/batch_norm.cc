#include "onnx/operators.h"
#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

bool uses_batch_statistics(const Context& n) {
  const Form form = n.request().batch_norm;
  if (form == Form::kTraining || form == Form::kInference) return form == Form::kTraining;
  if (form == Form::kAsExported && !n.request().trained_means.empty()) {
    const std::string* mean = n.statistic_name(3);
    if (n.request().trained_means.contains(mean != nullptr ? *mean : n.node().inputs.at(3))) return true;
  }
  return n.opset() >= 14 ? n.flag("training_mode") : n.wants(1);
}

Results batch_normalization(Context& n) {
  check(n.flag("spatial", true), "statistics for each position (spatial=0) are not supported");
  check(n[0].rank() >= 2, "its input {} has no channel axis", n[0].type());
  const DType dtype = is_half(n[0].dtype()) ? DType::kF32 : n[0].dtype();
  const Value x = convert(move_axis(n[0], 1, -1), dtype);
  const auto channels = [&](size_t input) {
    check(n[input].shape() == Shape{x.dim(-1)}, "its input {} is {}, but there are {} channels", input, n[input].type(),
          x.dim(-1));
    return convert(n[input], dtype);
  };
  const auto restored = [&](Value y) { return move_axis(convert(y, n[0].dtype()), -1, 1); };
  const double epsilon = n.number("epsilon", 1e-5);
  if (!uses_batch_statistics(n)) {
    return {restored(normalize(x, channels(1), channels(2), channels(3), channels(4), epsilon)), n[3], n[4]};
  }

  const Values batch = batch_norm(x, channels(1), channels(2), epsilon);
  const double momentum = n.number("momentum", 0.9);
  const auto blend = [&](Value running, Value current) {
    return convert(convert(running, dtype) * momentum + current * (1 - momentum), running.dtype());
  };
  if (n.request().batch_norm != Form::kAsSpecified) {
    const double count = n.request().batch_scale * static_cast<double>(element_count(x.shape(), 0, x.rank() - 1));
    check(count > 1.5,
          "training needs more than one value for each channel, found {}; use a larger batch, or --drop-last",
          n[0].type());
    n.update_statistic(3, blend(n.statistic(3), batch[1]));
    n.update_statistic(4, blend(n.statistic(4), batch[2] * (count / (count - 1))));
  }
  return {restored(batch[0]), blend(n[3], batch[1]), blend(n[4], batch[2]), batch[1], batch[2]};
}

}  // namespace

Operators batch_norm_operators() { return {{"BatchNormalization", batch_normalization, {3, 4}, "`spatial=0`"}}; }

}  // namespace gradloom::onnx
