// The domain ai.onnx.ml: scikit-learn's preprocessing and linear models.
#include <cmath>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// A list has one entry, or one for each feature.
Value per_feature(Value list, Value x) { return broadcast_to(convert(list, x.dtype()), x.shape()); }

Results scaler(Context& n) {
  const Value x = n[0].dtype() == DType::kF64 ? n[0] : convert(n[0], DType::kF32);
  const auto setting = [&](const std::string& name, double fallback) {
    return per_feature(n.constant(float_list(n.numbers(name, std::vector{fallback}))), x);
  };
  const Value centred = x - setting("offset", 0);
  return convert(centred * setting("scale", 1), DType::kF32);
}

Results binarizer(Context& n) {
  const Value x = is_float(n[0].dtype()) ? n[0] : convert(n[0], DType::kF64);
  return convert(x > n.number("threshold", 0), n[0].dtype());
}

Results imputer(Context& n) {
  const Value x = n[0];
  if (!is_float(x.dtype())) {
    n.disregard({"imputed_value_floats", "replaced_value_float"});
    const Value is_missing =
        equal(convert(x, DType::kI64), n.constant(int_list({n.integer("replaced_value_int64", 0)})));
    return select(is_missing, per_feature(n.constant(int_list(n.ints("imputed_value_int64s"))), x), x);
  }
  n.disregard({"imputed_value_int64s", "replaced_value_int64"});
  const double missing = n.number("replaced_value_float", 0);
  const Value is_missing = std::isnan(missing) ? is_nan(x) : equal(x, missing);
  return select(is_missing, per_feature(n.constant(float_list(n.numbers("imputed_value_floats"))), x), x);
}

// A row whose norm is 0 stays as it is.
Results normalizer(Context& n) {
  const Value x = convert(n[0], DType::kF32);
  check(x.rank() == 1 || x.rank() == 2, "expected one or two axes, found {}", x.type());
  const auto divisor = [&](Value norms) { return spread_last(select(equal(norms, 0), 1, norms), x); };
  const std::string norm = n.text("norm", "MAX");
  if (norm == "MAX") return x / divisor(reduce_max(x, {-1}));
  if (norm == "L1") return x / divisor(reduce_sum(abs(x), {-1}));
  check(norm == "L2", "its norm is '{}', expected MAX, L1 or L2", norm);
  return x / sqrt(divisor(reduce_sum(square(x), {-1})));
}

Value as_rows(Value x) { return x.rank() == 1 ? unsqueeze(x, {0}) : x; }

Results array_feature_extractor(Context& n) {
  const Value x = as_rows(n[0]);
  return gather(x, reshape(n[1], {n[1].size()}), x.rank() - 1);
}

// ONNX keeps a linear model's weights in attributes. So that they can be trained, inputs 1 and 2 override those.
Value linear_scores(const Context& n, int64_t targets) {
  const Value x = as_rows(convert(n[0], DType::kF32));
  check(x.rank() == 2, "expected one or two axes, found {}", n[0].type());
  n.disregard({"coefficients", "intercepts"});
  const Value coefficients = n.has(1) ? n[1] : n.constant(float_list(n.numbers("coefficients")));
  const Value intercepts = n.has(2) ? n[2] : n.constant(float_list(n.numbers("intercepts", std::vector<double>())));
  check(coefficients.size() == element_count(Shape{targets, x.dim(1)}), "{} coefficients do not fit {} by {} features",
        coefficients.size(), targets, x.dim(1));
  const Value scores = product(x, false, reshape(coefficients, {targets, x.dim(1)}), true);
  if (intercepts.size() == 0) return scores;
  check(intercepts.size() == targets, "expected {} intercepts, found {}", targets, intercepts.size());
  return scores + reshape(intercepts, {targets});
}

Value post_transform(const Context& n, Value scores) {
  const std::string transform = n.text("post_transform", "NONE");
  if (transform == "LOGISTIC") return sigmoid(scores);
  if (transform == "SOFTMAX") return softmax(scores);
  check(transform == "NONE", "the transform '{}' is not supported", transform);
  return scores;
}

Results linear_regressor(Context& n) {
  const int64_t targets = n.integer("targets", 1);
  // ONNX Runtime ignores it there, so a model would train as one function and run as another.
  check(targets != 1 || n.text("post_transform", "NONE") == "NONE", "a transform of one target is not supported");
  return post_transform(n, linear_scores(n, targets));
}

Results linear_classifier(Context& n) {
  const Ints labels = n.ints("classlabels_ints", Ints());
  const Names names = n.texts("classlabels_strings", Names());
  check(labels.empty() || names.empty(), "it has both classlabels_ints and classlabels_strings");
  n.disregard({"multi_class"});  // which says how it was fitted
  const int64_t classes = std::ssize(labels) + std::ssize(names);
  check(classes >= 2, "expected at least two classes, found {}", classes);
  const Value scores = linear_scores(n, classes);
  const Value probabilities = post_transform(n, scores);
  if (!labels.empty()) return {gather(n.constant(int_list(labels)), arg_max(scores, 1), 0), probabilities};
  // Training needs only the scores, so this is an error only if the labels are asked for.
  n.blockers().push_back({"ai.onnx.ml.LinearClassifier: its labels are strings", {n.node().label()}});
  return {Item{Item::Kind::kBlocked, {}}, probabilities};
}

Results zip_map(Context& n) {
  n.disregard({"classlabels_int64s", "classlabels_strings"});  // the keys of the map, which is not made
  return n[0];
}

}  // namespace

Operators classical_ml_operators() {
  const Operators rows = {
      {"ArrayFeatureExtractor", array_feature_extractor, {}, "strings"},
      {"Binarizer", binarizer},
      {"Imputer", imputer},
      {"LinearClassifier",
       linear_classifier,
       {},
       "`PROBIT`, `SOFTMAX_ZERO`, one row of coefficients for two classes, the label output if it is a string"},
      {"LinearRegressor", linear_regressor, {}, "`PROBIT`, `SOFTMAX_ZERO`, any transform of a single target"},
      {"Normalizer", normalizer},
      {"Scaler", scaler},
      {"ZipMap", zip_map, {}, "maps: the result is the tensor of probabilities"},
  };
  return in_domain("ai.onnx.ml", rows);
}

}  // namespace gradloom::onnx
