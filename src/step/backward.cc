#include "step/backward.h"

#include "autodiff/tape.h"
#include "ops/ops.h"

namespace gradloom {

Differentiated differentiate(Builder& builder, const Forward& forward, const onnx::Names& wrt, const Values& counts,
                             Value scale) {
  const std::set<std::string> chosen(wrt.begin(), wrt.end());
  Flags varies;
  for (const std::string& name : forward.names) varies.push_back(chosen.contains(name));
  Flags seeded(forward.graph.outputs.size());
  for (const Forward::Terms& terms : forward.losses) seeded[terms.total] = true;
  const Tape tape(builder, forward.graph, forward.arguments, varies, seeded);

  const Builder::Scope loss_scope(builder, {.role = Role::kLoss, .source = "loss"});
  Differentiated result = {tape.outputs(), scalar(builder, DType::kF64, 0)};
  Values cotangents(seeded.size());
  for (size_t i = 0; i < forward.losses.size(); ++i) {
    const Forward::Terms& terms = forward.losses[i];
    const Value total = result.outputs[terms.total];
    const Value factor = terms.weight / divisor(counts.empty() ? result.outputs[terms.count] : counts[i]);
    result.loss = result.loss + convert(total, DType::kF64) * factor;
    cotangents[terms.total] = convert(scale ? factor * convert(scale, DType::kF64) : factor, total.dtype());
  }
  const Builder::Scope backward_scope(builder, {.role = Role::kBackward});
  const Values& gradients = result.by_argument = tape.backward(cotangents);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    Value& sum = result.gradients[forward.names[i]];
    sum = sum ? sum + gradients[i] : gradients[i];
  }
  return result;
}

onnx::Names trainable_names(const Network& network) {
  onnx::Names names;
  for (const Weight& weight : network.weights()) {
    if (weight.is_trainable) names.push_back(weight.name);
  }
  check(!names.empty(), "{} has no parameter to train; `gradloom plan` gives the reason for each",
        network.model().label());
  return names;
}

void report_unreached(const Network& network, const onnx::Names& wrt, const Differentiated& step) {
  onnx::Names unreached = wrt;
  std::erase_if(unreached, [&](const std::string& name) { return step.gradients.contains(name); });
  if (unreached.empty()) return;
  const std::string others = unreached.size() > 1 ? strf(" or {} more", unreached.size() - 1) : "";
  network.notify(
      strf("no gradient reaches '{}'{}: each path from there to the loss is cut, by an integer, a rounding "
           "or a stopped gradient",
           unreached[0], others));
}

}  // namespace gradloom
