#include "network/influence.h"

#include <cmath>

#include "network/inference.h"

namespace gradloom {
namespace {

// Where the model leaves the length open, so that the logits of a large vocabulary stay small.
constexpr int64_t kMostPositions = 16;
// Of the largest output. Rounding stays well below this, and one token's effect on another well above.
constexpr double kNoticeable = 1e-5;

struct Effect {
  bool on_own = false;
  bool on_earlier = false;
  bool on_later = false;
  bool leaves_earlier = true;  // to the last bit
  bool has_positions = true;

  bool on_others() const { return on_earlier || on_later; }
};

class Experiment {
 public:
  Experiment(onnx::Model model, const std::string& output, const data::NamedSamples& arrays,
             const std::string& sequence)
      : arrays_(arrays), workspace_(options_) {
    const Shape& shape = arrays.at(sequence).shape();
    const onnx::Port& port = *std::ranges::find(model.graph.inputs, sequence, &onnx::Port::name);
    const bool is_open = !port.shape || port.shape->size() < 2 || (*port.shape)[1] == kDynamic;
    // Another length than the data's tells positions from as many features.
    length_ = is_open && shape[1] > 3 ? std::min(shape[1] - 1, kMostPositions) : shape[1];
    for (const std::string& name : onnx::names_of(model.graph.inputs)) {
      if (!arrays.contains(name)) continue;
      const data::Samples& array = arrays.at(name);
      const bool has_samples = array.count() == shape[0] && !array.shape().empty();
      const bool has_positions = has_samples && array.shape().size() > 1 && array.shape()[1] == shape[1];
      batch_[name] = has_samples ? twice_the_first(array, has_positions) : array.tensor(array.dtype());
    }
    model.graph.outputs = {{.name = output}};
    network_.emplace(model, Objective(), std::nullopt, batch_, options_, workspace_,
                     Circumstances{.takes_arrays_whole = true});
    inference_.emplace(*network_, Forms::inference(), options_, workspace_);
  }

  int64_t length() const { return length_; }

  // Fills a mask with one value, but for one position.
  void set_mask(const std::string& mask, double value, int64_t position, double there) {
    std::vector<double> values(2 * length_, value);
    values[position] = values[length_ + position] = there;
    batch_.at(mask) = from_doubles(type_of(batch_.at(mask)), values);
  }

  // Changes one position of this input, in the second sample.
  Effect change(const std::string& input, int64_t position) {
    Arrays batch = batch_;
    std::vector<double> values = to_doubles(batch.at(input));
    const int64_t width = std::ssize(values) / (2 * length_);
    for (int64_t i = (length_ + position) * width; i < (length_ + position + 1) * width; ++i) {
      values[i] = is_float(batch.at(input).dtype()) ? values[i] + 1 + static_cast<double>(i % 3)
                                                    : other_token(input, values[i]);
    }
    batch.at(input) = from_doubles(type_of(batch.at(input)), values);
    const Tensor before = inference_->run(batch_).begin()->second.clone();
    return compare(before, inference_->run(batch).begin()->second, position);
  }

 private:
  Tensor twice_the_first(const data::Samples& array, bool has_positions) const {
    Shape shape = array.shape();
    shape[0] = 1;
    Tensor first(array.dtype(), shape);
    array.read(Ints{0}, data::kPlain, array.dtype(), first.data());
    shape[0] = 2;
    if (has_positions) shape[1] = length_;
    Tensor both(array.dtype(), shape);
    std::copy_n(first.data(), both.bytes() / 2, std::copy_n(first.data(), both.bytes() / 2, both.data()));
    return both;
  }

  // One that the data has too, so that it is in the vocabulary.
  double other_token(const std::string& input, double token) const {
    double other = token;
    arrays_.at(input).scan([&](int64_t /*first*/, std::span<const double> tokens) {
      const auto found = std::ranges::find_if(tokens, [&](double one) { return one != token && one != 0; });
      if (found != tokens.end()) other = *found;
      return found == tokens.end();
    });
    return other == token ? 0 : other;
  }

  // The positions are on the first axis after the samples that has as many.
  Effect compare(const Tensor& before, const Tensor& output, int64_t position) const {
    const bool is_flat = !output.shape().empty() && output.shape()[0] == 2 * length_;
    const Shape shape = is_flat ? chain(Shape{2, length_}, sublist(output.shape(), 1)) : output.shape();
    check(shape.size() > 1 && shape[0] == 2, "the output has no samples");
    const auto axis = std::ranges::find(shape.begin() + 1, shape.end(), length_) - shape.begin();
    if (axis == std::ssize(shape)) return {true, true, true, false, false};
    const std::vector<double> values = to_doubles(output);
    const std::vector<double> former = to_doubles(before);
    double largest = 0;
    for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    const int64_t half = std::ssize(values) / 2;
    const int64_t stride = dense_strides(shape)[axis];
    Effect effect;
    for (int64_t i = 0; i < half; ++i) {
      const int64_t at = i / stride % length_;
      bool& is_changed = at == position ? effect.on_own : at < position ? effect.on_earlier : effect.on_later;
      const double change = std::abs(values[half + i] - former[half + i]);
      is_changed |= change > kNoticeable * largest;
      if (at < position && change > 0) effect.leaves_earlier = false;
    }
    return effect;
  }

  const data::NamedSamples& arrays_;
  RunOptions options_ = {.threads = 1};
  Workspace workspace_;
  int64_t length_ = 0;
  Arrays batch_;
  std::optional<Network> network_;
  std::optional<Inference> inference_;
};

}  // namespace

std::optional<Hiding> try_mask(const onnx::Model& model, const std::string& output, const data::NamedSamples& arrays,
                               const std::string& mask, const onnx::Names& sequences, double other) try {
  Experiment experiment(model, output, arrays, mask);
  const int64_t position = experiment.length() / 2;
  bool has_effect = sequences.size() < 2;
  for (const std::string& input : sequences) {
    if (input == mask) continue;
    for (const double padding : {0.0, other}) {
      const double kept = padding == 0 ? other : 0;
      experiment.set_mask(mask, kept, position, kept);
      const Effect shown = experiment.change(input, position);
      if (!shown.has_positions) return Hiding{.has_positions = false};
      experiment.set_mask(mask, kept, position, padding);
      const Effect hidden = experiment.change(input, position);
      has_effect |= shown.on_own || shown.on_others();
      // A decoder's positions may be as many as its encoder's by chance. It then has a sequence of its own too.
      const bool is_aligned = hidden.on_own ? shown.on_others() : shown.on_own && sequences.size() == 2;
      if (is_aligned && !hidden.on_others()) return Hiding{padding, !hidden.on_own};
    }
  }
  return has_effect ? std::optional(Hiding()) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

std::optional<bool> try_causality(const onnx::Model& model, const std::string& output, const data::NamedSamples& arrays,
                                  const std::string& input, const std::string& mask, bool pads_with_zero) try {
  Experiment experiment(model, output, arrays, input);
  const double kept = pads_with_zero ? 1 : 0;
  if (onnx::has(onnx::names_of(model.graph.inputs), mask) && mask != input && arrays.at(mask).shape().size() == 2) {
    experiment.set_mask(mask, kept, 0, kept);
  }
  const Effect effect = experiment.change(input, experiment.length() - 1);
  if (effect.on_earlier) return false;
  // Where a gate has all but shut the attention, no position shows in another, whichever way it looks.
  return effect.on_own && effect.leaves_earlier && experiment.change(input, 0).on_later ? std::optional(true)
                                                                                        : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace gradloom
