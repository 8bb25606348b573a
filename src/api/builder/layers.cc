// The builder's parameters and layers.
#include <cmath>

#include "api/builder/draft.h"
#include "onnx/edit/reinitialize.h"

namespace gradloom {
namespace {

using onnx::Distribution;

Distribution distribution_of(const Initializer& initializer, const Shape& shape) {
  const auto [kind, scale] = initializer;
  if (kind == Initializer::Kind::kConstant) return {Distribution::Kind::kConstant, scale};
  if (kind == Initializer::Kind::kUniform) return {Distribution::Kind::kUniform, scale};
  if (kind == Initializer::Kind::kNormal) return {Distribution::Kind::kNormal, scale};
  require(shape.size() >= 2, "the shape {} has no fan in and fan out", to_string(shape));
  const auto taps = static_cast<double>(element_count(shape, 2, std::ssize(shape)));
  const double fan_in = taps * static_cast<double>(shape[1]);
  const double fan_out = taps * static_cast<double>(shape[0]);
  if (kind == Initializer::Kind::kXavier)
    return {Distribution::Kind::kUniform, scale * std::sqrt(6 / (fan_in + fan_out))};
  return {Distribution::Kind::kNormal, scale * std::sqrt(2 / fan_in)};
}

Initializer for_fan_in(int64_t fan_in) { return {Initializer::Kind::kUniform, Distribution::for_fan_in(fan_in).scale}; }

// The length of an axis that a layer's parameters depend on.
int64_t features_of(const std::string& layer, const Symbol& x, int64_t axis, int64_t least_rank) {
  const Type& type = x.type();
  require(type.dtype == DType::kF32 && type.rank() >= least_rank,
          "the layer '{}' needs f32 with {} axes or more, found {}", layer, least_rank, type);
  const int64_t length = type.shape[axis < 0 ? axis + type.rank() : axis];
  require(length != kDynamic, "the layer '{}' needs a fixed number of features, found {}", layer, type);
  return length;
}

}  // namespace

Symbol ModelBuilder::parameter(const std::string& name, const Tensor& value) {
  return draft_->parameter(name, type_of(value), [&] { return value.clone(); });
}

Symbol ModelBuilder::parameter(const std::string& name, const Shape& shape, Initializer initializer) {
  const Type type = {DType::kF32, shape};
  return draft_->parameter(name, type,
                           [&] { return distribution_of(initializer, shape).draw(type, draft_->seed(), name); });
}

Symbol ModelBuilder::linear(const std::string& name, const Symbol& x, std::int64_t features, bool bias) {
  const int64_t inputs = features_of(name, x, -1, 1);
  return draft_->atomically([&] {
    const Symbol weight = parameter(name + ".weight", {features, inputs}, for_fan_in(inputs));
    const Symbol y = op("MatMul", {x, op("Transpose", {weight})});
    return bias ? y + parameter(name + ".bias", {features}, for_fan_in(inputs)) : y;
  });
}

Symbol ModelBuilder::conv(const std::string& name, const Symbol& x, std::int64_t channels, std::int64_t size,
                          const ConvOptions& options) {
  const int64_t inputs = features_of(name, x, 1, 3);
  require(options.groups > 0, "the layer '{}' has {} groups", name, options.groups);
  const int64_t axes = x.type().rank() - 2;
  const Shape shape = chain(Shape{channels, inputs / options.groups}, Shape(axes, size));
  const Initializer initializer = for_fan_in(element_count(shape, 1, std::ssize(shape)));
  return draft_->atomically([&] {
    Symbols operands = {x, parameter(name + ".weight", shape, initializer)};
    if (options.bias) operands.push_back(parameter(name + ".bias", {channels}, initializer));
    return op("Conv", operands,
              {{"strides", Ints(axes, options.stride)},
               {"pads", Ints(2 * axes, options.padding)},
               {"dilations", Ints(axes, options.dilation)},
               {"group", options.groups}});
  });
}

Symbol ModelBuilder::embedding(const std::string& name, const Symbol& indices, std::int64_t count,
                               std::int64_t features) {
  return draft_->atomically([&] {
    return op("Gather", {parameter(name + ".weight", {count, features}, {Initializer::Kind::kNormal}), indices});
  });
}

Symbol ModelBuilder::layer_norm(const std::string& name, const Symbol& x, double epsilon) {
  const Shape shape = {features_of(name, x, -1, 1)};
  return draft_->atomically([&] {
    return op("LayerNormalization",
              {x, parameter(name + ".weight", shape, {.scale = 1}), parameter(name + ".bias", shape, {.scale = 0})},
              {{"epsilon", epsilon}});
  });
}

Symbol ModelBuilder::batch_norm(const std::string& name, const Symbol& x, double epsilon, double momentum) {
  const Shape shape = {features_of(name, x, 1, 2)};
  return draft_->atomically([&] {
    Symbols operands = {x};
    for (const auto& [part, value] :
         {std::pair(".weight", 1.0), {".bias", 0}, {".running_mean", 0}, {".running_var", 1}}) {
      operands.push_back(parameter(name + part, shape, {.scale = value}));
    }
    // ONNX's momentum is the share that stays.
    return op("BatchNormalization", operands, {{"epsilon", epsilon}, {"momentum", 1 - momentum}, {"training_mode", 1}},
              3)[0];
  });
}

Symbol ModelBuilder::dropout(const Symbol& x, double ratio) {
  require(ratio >= 0 && ratio < 1, "the dropout ratio is {}; expected at least 0 and less than 1", ratio);
  return op("Dropout", {x, constant(filled({DType::kF32, {}}, ratio)), constant(filled({DType::kBool, {}}, 1))});
}

}  // namespace gradloom
