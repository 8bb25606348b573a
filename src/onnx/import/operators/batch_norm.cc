#include "onnx/import/operators/expansion.h"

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
  n.disregard({"momentum", "training_mode"});  // if the form leaves them idle
  // A vector is one channel. With spatial=0, each element of a sample is a channel.
  const bool is_flat = !n.flag("spatial", true) || n[0].rank() == 1;
  const Shape statistics = is_flat && n[0].rank() > 1 ? sublist(n[0].shape(), 1) : Shape{is_flat ? 1 : n[0].dim(1)};
  const Value input = is_flat ? reshape(n[0], {n[0].dim(0), element_count(statistics)}) : n[0];
  const DType dtype = is_half(n[0].dtype()) ? DType::kF32 : n[0].dtype();
  const Value x = convert(move_axis(input, 1, -1), dtype);
  const auto channels = [&](size_t i) {
    check(n[i].shape() == statistics, "its input {} is {}, but there are {} channels", i, n[i].type(), x.dim(-1));
    return convert(reshape(n[i], {x.dim(-1)}), dtype);
  };
  const auto restored = [&](Value y) { return reshape(move_axis(convert(y, n[0].dtype()), -1, 1), n[0].shape()); };
  const double epsilon = n.number("epsilon", 1e-5);
  if (!uses_batch_statistics(n)) {
    return {restored(normalize(x, channels(1), channels(2), channels(3), channels(4), epsilon)), n[3], n[4]};
  }

  const Values batch = batch_norm(x, channels(1), channels(2), epsilon);
  const double momentum = n.number("momentum", 0.9);
  const auto blend = [&](Value running, Value current) {
    return convert(convert(running, dtype) * momentum + reshape(current, statistics) * (1 - momentum), running.dtype());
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

Operators batch_norm_operators() { return {{"BatchNormalization", batch_normalization, {3, 4}}}; }

}  // namespace gradloom::onnx
