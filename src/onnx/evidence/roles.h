// What a graph does with one of its stored tensors.
#pragma once

#include "onnx/edit/uses.h"

namespace gradloom::onnx {

struct Role {
  // Where a tensor has several uses, the kind that is last in this list counts.
  enum class Kind : std::uint8_t {
    kUnused,
    kSetting,       // it configures an operator, or no gradient gets through to it
    kAdjustable,    // a setting that has a gradient: an exponent or a bound
    kFiller,        // a loop's first state, what Where or Scatter starts from, or what is added to scores
    kStandardizer,  // it is subtracted from the data, or divides it
    kOperand,       // of any other arithmetic on the data
    kAddend,        // the same, for a table or a token that is added or joined to the data
    kAffine,        // one of a scale and a shift that follow each other
    kBranchScale,   // it scales a layer's result, which is then added to the data
    kLayerVector,   // a bias, a slope, or the scale or shift of a normalization
    kLayerWeight,   // of a product, a convolution, an embedding or a recurrent layer
    kStatistic,
  };

  Kind kind = Kind::kUnused;
  std::string description;  // such as "the bias of a Conv"
  bool follows_layer = false;
  bool precedes_layer = false;
  bool is_norm_input = false;  // of an operator that cannot do without one, so that an exporter may have made it up

  bool is_layers() const { return kind >= Kind::kLayerVector; }
};

// It holds pointers into the model, so it is stale once nodes change.
class Roles {
 public:
  Roles(const Model& model, const Uses& uses);

  // The role of a top-level initializer, through all its readers or through some.
  Role of(const std::string& name) const { return of(name, uses_.direct(name)); }
  Role of(const std::string& name, const UseList& readers) const;
  // The stored weight of the layer whose result a use is added to, or which it is the bias of. Empty if there is none.
  std::string weight_before(const Use& use) const;
  bool has_layers() const { return !after_layers_.empty(); }

 private:
  Role of_use(const Use& use, const Tensor& value) const;
  Role of_addend(const Use& use, const Tensor& value) const;
  Role of_factor(const Use& use, const Tensor& value) const;
  bool is_derivation(const Use& use) const;
  bool is_layer(const Use& first) const;
  std::optional<Use> product_behind(const Use& operand) const;
  bool fits_as_bias(const Use& product, const Tensor& value) const;
  bool is_spread(std::optional<Use> source) const;
  bool is_normalized(const Use& operand) const;
  bool is_scaled_norm(const Use& operand, int steps) const;
  std::optional<Use> data_beside_stored(const std::optional<Use>& node, std::string_view op) const;

  const Model& model_;
  const Uses& uses_;
  std::set<const NodeDef*> after_layers_;  // of the top-level graph; a layer is in both
  std::set<const NodeDef*> before_layers_;
};

}  // namespace gradloom::onnx
