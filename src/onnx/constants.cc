#include "onnx/constants.h"

#include <cmath>
#include <numbers>

#include "onnx/emit.h"

namespace gradloom::onnx {
namespace {

// What is added to a score to hide it is at most this. Minus 10,000 in bfloat16 is -9,984.
constexpr double kHidden = -9000;
constexpr double kLargestEpsilon = 1.1e-3;

double element(const Tensor& tensor, int64_t index) {
  double value = 0;
  convert_elements(tensor.dtype(), tensor.data() + index * size_of(tensor.dtype()), DType::kF64, &value, 1);
  return value;
}

// Stops at the first that fails, so a large weight costs nothing.
template <class Test>
bool all_elements(const Tensor& tensor, const Test& test) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!test(element(tensor, i), i)) return false;
  }
  return true;
}

// To the precision of 16-bit floats.
bool is_about_any(double value, std::initializer_list<double> numbers) {
  return std::ranges::any_of(numbers, [&](double number) { return std::abs(value - number) <= 5e-4 * number; });
}

bool is_gelu_constant(const Tensor& tensor) {
  using std::numbers::sqrt2;
  return tensor.size() == 1 &&
         is_about_any(element(tensor, 0), {sqrt2, 1 / sqrt2, 0.044715, sqrt2 * std::numbers::inv_sqrtpi, 1.702});
}

bool has_part(const std::string& name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

// Whether the last words of a name are one of these.
bool is_called(const std::string& name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) {
    return name == ending ||
           (name.ends_with(ending) && std::string_view("._/").find(name[name.size() - ending.size() - 1]) < 3);
  });
}

// The names that exporters and simplifiers give to literals.
bool has_literal_name(const std::string& name) {
  return has_part(name, {"/Constant", "/Const:", "/zeros", "/ones"}) || name.ends_with("/x:0") ||
         name.ends_with("/y:0");
}

bool is_binary(const Tensor& tensor) {
  return !is_uniform(tensor) && all_elements(tensor, [](double x, int64_t /*i*/) { return x == 0 || x == 1; });
}

bool is_triangle_of_ones(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.size() < 2 || shape.back() < 3 || shape.back() != shape[shape.size() - 2]) return false;
  const int64_t n = shape.back();
  return all_elements(tensor, [&](double x, int64_t i) { return x == (i % n <= i / n % n ? 1 : 0); }) ||
         all_elements(tensor, [&](double x, int64_t i) { return x == (i % n > i / n % n ? 1 : 0); });
}

// Down a column x[n] = sin(n t + phase), x[n]^2 - x[n-1] x[n+1] is always sin(t)^2. The first frequency t is 1.
bool is_sinusoidal(const Tensor& tensor) {
  constexpr double kTolerance = 0.02;
  if (tensor.shape().size() < 2 || tensor.size() < 4 * tensor.shape().back()) return false;
  const int64_t width = tensor.shape().back();
  const auto invariant = [&](int64_t i) {
    return std::pow(element(tensor, i), 2) - element(tensor, i - width) * element(tensor, i + width);
  };
  return std::abs(invariant(width) - std::pow(std::sin(1.0), 2)) < kTolerance &&
         all_elements(
             tensor,
             [&](double x, int64_t i) {
               const bool is_inner = i >= width && i + width < tensor.size();
               return std::abs(x) <= 1 &&
                      (!is_inner || std::abs(invariant(i) - invariant(width + i % width)) < kTolerance);
             });
}

bool falls_from_one(const Tensor& tensor) {
  return all_elements(tensor,
                      [&](double x, int64_t i) { return i == 0 ? x == 1 : x > 0 && x < element(tensor, i - 1); });
}

}  // namespace

struct ConstantRecognizer::Candidate {
  const std::string& name;
  const Tensor& value;
  UseList uses;
  // The exporter would have kept a literal elsewhere, so this is a parameter or a buffer.
  bool is_module_state = false;

  template <class Test>
  bool always(const Test& test) const {
    return std::ranges::all_of(uses, test);
  }
  bool only_feeds(std::initializer_list<std::string_view> operators) const {
    return always([&](const Use& use) { return use.is(operators); });
  }
};

ConstantRecognizer::ConstantRecognizer(const Model& model, const Uses& uses, const PyTorchRecord& pytorch)
    : model_(model),
      uses_(uses),
      pytorch_(pytorch),
      spells_out_gelu_(std::ranges::any_of(model.graph.initializers,
                                           [](const auto& entry) { return is_gelu_constant(entry.second.value); })) {}

std::optional<std::string> ConstantRecognizer::recognize(const std::string& name) const {
  if (model_.producer == kEmittedProducer) return std::nullopt;
  const bool is_module_state = pytorch_.is_torchscript() && !has_part(name, {"/", "::"});
  Candidate tensor = {name, model_.graph.initializers.at(name).value, uses_.of(name), is_module_state};
  if (tensor.value.size() == 0) return "empty";
  if (tensor.uses.empty()) return std::nullopt;
  const std::string reader = tensor.uses[0].node->op_type;
  std::erase_if(tensor.uses, [&](const Use& use) { return use.is_setting() && !(is_module_state && use.is({"Pow"})); });
  if (tensor.uses.empty()) return "a setting of " + reader;
  const Reason reason = tensor.value.size() == 1 ? as_scalar(tensor) : as_table(tensor);
  return reason ? reason : by_name(tensor);
}

ConstantRecognizer::Reason ConstantRecognizer::by_name(const Candidate& tensor) const {
  const std::string& name = tensor.name;
  if (is_called(name, {"running_mean", "running_var", "moving_mean", "moving_variance"})) return "a fixed statistic";
  if (is_called(name, {"eps", "epsilon"}) && tensor.value.size() == 1) return "an epsilon";
  if (is_called(name, {"inv_freq", "cos_cached", "sin_cached"})) return "a table of rotary positions";
  if (is_called(name, {"mean", "std"}) && tensor.only_feeds({"Sub", "Div"})) return "a fixed statistic";
  if (name.ends_with("_scale")) {
    const std::string zero_point = name.substr(0, name.rfind('_')) + "_zero_point";
    if (model_.graph.initializers.contains(zero_point)) return "a quantisation scale";
  }
  if (model_.producer == "skl2onnx" && !has_part(name, {"coef", "intercept"}))
    return "no coefficient or intercept of scikit-learn's";
  const bool is_tensorflow_scalar =
      model_.producer == "tf2onnx" && tensor.value.shape().empty() && !has_part(name, {"ReadVariableOp"});
  const bool is_pytorch_scalar =
      model_.producer == "pytorch" && tensor.value.shape().empty() && name.starts_with("val_");
  if (is_tensorflow_scalar || is_pytorch_scalar || (has_literal_name(name) && is_uniform(tensor.value))) {
    return "a literal of the exporter's";
  }
  return std::nullopt;
}

ConstantRecognizer::Reason ConstantRecognizer::as_scalar(const Candidate& tensor) const {
  const double value = element(tensor.value, 0);
  if (!std::isfinite(value) || value <= kHidden) return "a mask's fill value";
  const auto guards_root_or_quotient = [&](const Use& use) {
    return use.is({"Add", "Max"}) && uses_.leads_to(use, {"Sqrt", "Pow", "Reciprocal", "Div", "Log"}, 1);
  };
  if (value > 0 && value < kLargestEpsilon && tensor.always(guards_root_or_quotient)) return "an epsilon";
  if (tensor.is_module_state) return std::nullopt;

  // The square root of a head's size, or its fourth root on both queries and keys.
  const double size = std::pow(std::max(value, 1 / value), 2);
  const bool is_root =
      size > 1 && (is_about_any(size, {std::round(size)}) || is_about_any(size, {std::sqrt(std::round(size * size))}));
  if (is_root && std::ranges::any_of(tensor.uses, [&](const Use& use) { return is_attention_scale(use); })) {
    return "the scale of attention";
  }
  if (tensor.only_feeds({"Add", "Mul", "Div"})) {
    const bool is_half_or_one = tensor.value.shape().empty() && (value == 0.5 || value == 1);
    if (is_gelu_constant(tensor.value) || (spells_out_gelu_ && is_half_or_one)) return "a constant of GELU";
    if (is_about_any(value, {255, 1.0 / 255, 127.5, 1 / 127.5})) return "the range of a pixel";
  }
  if (!tensor.value.shape().empty()) return std::nullopt;
  if (tensor.only_feeds({"Min", "Max"})) return "a bound";
  if (tensor.only_feeds({"Where"})) return "a mask's fill value";
  if (value == 1 && tensor.always([](const Use& use) { return use.is({"Sub", "Div"}) && use.input == 0; }))
    return "the 1 of a complement or a reciprocal";
  return std::nullopt;
}

ConstantRecognizer::Reason ConstantRecognizer::as_table(const Candidate& tensor) const {
  const Tensor& value = tensor.value;
  const auto is_zero = [](double x, int64_t /*i*/) { return x == 0; };
  if (all_elements(value, [](double x, int64_t /*i*/) { return x == 0 || x <= kHidden; }) &&
      !all_elements(value, is_zero)) {
    return "an additive mask";
  }
  if (tensor.only_feeds({"Add", "Sub", "Mul", "Where"}) &&
      (is_triangle_of_ones(value) || (has_part(tensor.name, {"mask"}) && is_binary(value))))
    return "a mask";
  if (is_sinusoidal(value)) return "a table of sines and cosines";
  if (falls_from_one(value) && tensor.always([&](const Use& use) { return uses_.leads_to(use, {"Sin", "Cos"}, 2); }))
    return "the frequencies of rotary positions";
  if (tensor.always([&](const Use& use) { return standardizes_input(use); })) return "the input's mean or deviation";
  return std::nullopt;
}

bool ConstantRecognizer::is_attention_scale(const Use& use) const {
  const NodeDef* scaled = uses_.producer(use, use.input == 0 ? 1 : 0);
  const bool is_on_scores = scaled != nullptr && (scaled->is("MatMul") || scaled->is("Einsum"));
  return use.is({"Mul", "Div"}) && (is_on_scores || uses_.leads_to(use, {"MatMul", "Einsum"}, 1)) &&
         uses_.leads_to(use, {"Softmax"}, 4) && uses_.leads_to(use, {"MatMul", "Einsum"}, 6);
}

// Either operand of (input - mean) / deviation.
bool ConstantRecognizer::standardizes_input(const Use& use) const {
  const NodeDef* centring = use.is({"Div"}) ? uses_.producer(use, 0) : use.node;
  if (use.input != 1 || centring == nullptr || !centring->is("Sub") || centring->inputs.empty()) return false;
  const Names inputs = names_of(model_.graph.inputs);
  return std::ranges::count(inputs, centring->inputs[0]) > 0 && (use.is({"Div"}) || uses_.leads_to(use, {"Div"}, 1));
}

}  // namespace gradloom::onnx
