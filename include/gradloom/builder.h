/// Writing a model or a loss in code.
#pragma once

#include <optional>

#include "gradloom/custom.h"
#include "gradloom/model.h"

namespace gradloom {

class ModelDraft;

/// A tensor of a model that is being built. An empty one is an optional input that is left out.
class GRADLOOM_API Symbol {
 public:
  Symbol() = default;

  const std::string& name() const { return name_; }
  /// The length of an axis that depends on the batch is kDynamic.
  const TensorType& type() const { return type_; }

 private:
  friend class ModelDraft;
  std::shared_ptr<ModelDraft> draft_;
  std::string name_;
  TensorType type_;
};
using Symbols = std::vector<Symbol>;

/// These broadcast as NumPy does. A number takes the other operand's type.
GRADLOOM_API Symbol operator-(const Symbol& x);
GRADLOOM_API Symbol operator+(const Symbol& a, const Symbol& b);
GRADLOOM_API Symbol operator+(const Symbol& a, double b);
GRADLOOM_API Symbol operator+(double a, const Symbol& b);
GRADLOOM_API Symbol operator-(const Symbol& a, const Symbol& b);
GRADLOOM_API Symbol operator-(const Symbol& a, double b);
GRADLOOM_API Symbol operator-(double a, const Symbol& b);
GRADLOOM_API Symbol operator*(const Symbol& a, const Symbol& b);
GRADLOOM_API Symbol operator*(const Symbol& a, double b);
GRADLOOM_API Symbol operator*(double a, const Symbol& b);
GRADLOOM_API Symbol operator/(const Symbol& a, const Symbol& b);
GRADLOOM_API Symbol operator/(const Symbol& a, double b);
GRADLOOM_API Symbol operator/(double a, const Symbol& b);

/// How a parameter starts. Its numbers are drawn from the builder's seed and its name.
struct Initializer {
  enum class Kind : std::uint8_t {
    kConstant,  ///< `scale`
    kUniform,   ///< from -scale to scale
    kNormal,    ///< with the deviation `scale`
    kXavier,    ///< uniform, with the variance 2 scale² / (fan in + fan out)
    kKaiming,   ///< normal, with the variance 2 scale² / fan in
  };
  Kind kind = Kind::kConstant;
  double scale = 1;
};

struct ConvOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

/// Builds a standard ONNX model, of opset 22. Each node is checked as it is added, and one that is refused leaves the
/// builder as it was.
class GRADLOOM_API ModelBuilder {
 public:
  using Body = std::function<Symbols(const Symbols&)>;

  /// Where the nodes and the parameters that are added within a scope belong. It is kept in their metadata.
  struct Placement {
    /// Of a pipeline. No kernel spans two stages.
    std::optional<std::int64_t> stage;
    /// The axis along which the parameters are to be split among ranks. On one rank that changes nothing.
    std::optional<std::int64_t> shard_axis;
  };

  explicit ModelBuilder(std::uint64_t seed = 0);
  /// Copies add to the same model.
  ModelBuilder(const ModelBuilder&) = default;
  ModelBuilder& operator=(const ModelBuilder&) = default;
  ~ModelBuilder() = default;

  /// kDynamic in the shape stands for the batch size.
  Symbol input(const std::string& name, const TensorType& type);
  Symbol constant(const Tensor& value);
  Symbol parameter(const std::string& name, const Tensor& value);
  /// Of f32. For the fans, axis 0 counts the outputs and axis 1 the inputs, as in PyTorch.
  Symbol parameter(const std::string& name, const Shape& shape, Initializer initializer);

  /// Any operator of docs/operators.md, or one that has been defined, whose name then starts with its domain and a dot.
  Symbol op(const std::string& type, const Symbols& inputs, const NodeAttributes& attributes = {});
  Symbols op(const std::string& type, const Symbols& inputs, const NodeAttributes& attributes, std::size_t outputs);
  void define(CustomOperator op);

  /// Layers, as PyTorch has and initialises them. Their parameters are NAME.weight and NAME.bias, and using a name
  /// again shares those. Channels are on axis 1.
  Symbol linear(const std::string& name, const Symbol& x, std::int64_t features, bool bias = true);
  Symbol conv(const std::string& name, const Symbol& x, std::int64_t channels, std::int64_t size,
              const ConvOptions& options = {});
  Symbol embedding(const std::string& name, const Symbol& indices, std::int64_t count, std::int64_t features);
  Symbol layer_norm(const std::string& name, const Symbol& x, double epsilon = 1e-5);
  Symbol batch_norm(const std::string& name, const Symbol& x, double epsilon = 1e-5, double momentum = 0.1);
  Symbol dropout(const Symbol& x, double ratio);

  /// A body may read any symbol from outside it.
  ///
  /// Calls an ONNX function. The first call of a name runs `body` to define it.
  Symbols call(const std::string& name, const Symbols& arguments, const Body& body);
  /// Both sides of a branch give the same types.
  Symbols branch(const Symbol& condition, const std::function<Symbols()>& then,
                 const std::function<Symbols()>& otherwise);
  /// `body` maps the carried values and a row of each of `scanned` to the next carried values and further rows. The
  /// results are the last carried values, and those rows stacked. Rows are taken and stacked along `axis`.
  Symbols scan(const Symbols& carried, const Symbols& scanned, const Body& body, std::int64_t axis = 0);
  /// While a bool scalar holds, but `limit` times at most, `body` maps the carried values to the next condition and the
  /// next values. The results are the last values.
  Symbols loop(const Symbol& condition, std::int64_t limit, const Symbols& carried, const Body& body);

  void scope(const Placement& placement, const std::function<void()>& body);

  /// The model that computes these outputs, with weights of its own. The builder can go on.
  Model build(const std::vector<std::pair<std::string, Symbol>>& outputs) const;

 private:
  std::shared_ptr<ModelDraft> draft_;
};

}  // namespace gradloom
