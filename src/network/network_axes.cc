// Finding where a network's arrays and outputs have their samples, classes and positions. Once it is bound, every
// array that has samples is fed with those first.
#include "base/suggest.h"
#include "dataset/dataset_access.h"
#include "network/network.h"
#include "onnx/evidence/class_axis.h"

namespace gradloom {
namespace {

using onnx::kNoSamples;
using onnx::Port;

bool has_class_axis(const Loss& loss) { return has_classes(loss) && loss.kind != "bce"; }

// What each axis of an output was, before its samples were put first.
Ints former_axes(const onnx::OutputAxis& output, int64_t rank) {
  if (output.is_first()) return iota(0, rank);
  Ints axes = iota(0, std::ssize(output.shape));
  if (!output.is_merged) axes.erase(axes.begin() + output.axis);
  return chain(Ints{output.axis}, axes);
}

// The axes along which the soft labels of the first sample sum to one.
Ints axes_of_distributions(const data::Samples& target, const Ints& axes) {
  const Shape shape = chain(Shape{1}, sublist(target.shape(), 1));
  std::vector<double> values(target.sample_size());
  target.read(Ints{0}, data::kPlain, DType::kF64, values.data());
  Ints found = axes;
  std::erase_if(found, [&](int64_t axis) {
    const int64_t stride = dense_strides(shape)[axis];
    std::vector<double> sums(values.size() / shape[axis]);
    for (int64_t i = 0; i < std::ssize(values); ++i) sums[i / stride / shape[axis] * stride + i % stride] += values[i];
    return std::ranges::any_of(sums, [](double sum) { return std::abs(sum - 1) > 1e-2; });
  });
  return found;
}

onnx::ArrayViews views_of(const data::NamedSamples& arrays, bool have_samples_first) {
  constexpr int64_t kSmall = 16;
  onnx::ArrayViews views;
  for (const auto& [name, array] : arrays) {
    if (array.size() == 0) continue;
    views[name] = {array.shape(), array.size() <= kSmall ? std::optional(array.tensor(array.dtype())) : std::nullopt,
                   have_samples_first};
  }
  return views;
}

}  // namespace

onnx::ArrayViews views_of(const Dataset& data) {
  return views_of(DatasetAccess::of(data), DatasetAccess::content_of(data).is_list);
}

void Network::bind_axes(const Dataset& data, const Circumstances& circumstances) {
  const onnx::ArrayViews given = views_of(data);
  const auto has_rows = [&](const Loss& loss) {
    return needs_target(loss) && given.contains(loss.target) && given.at(loss.target).shape.size() > 1;
  };
  std::optional<onnx::Trial> trial;
  if (!circumstances.takes_arrays_whole || std::ranges::any_of(losses_, has_rows))
    trial = onnx::trace_trial(model_, tensors_, given);
  if (!circumstances.takes_arrays_whole) {
    const onnx::SampleAxes axes =
        onnx::find_sample_axes(model_, tensors_, trial, given, options_.sample_axes, *inquiry_);
    moves_samples_ = put_samples_first(axes, given);
    if (moves_samples_) trial = onnx::trace_trial(model_, tensors_, views_of(arranged(data), true));
  }
  const data::NamedSamples arrays = arranged(data);
  onnx::Names whole;
  for (const auto& [name, axis] : array_axes_) {
    if (axis == kNoSamples) whole.push_back(name);
  }
  if (texts_) check_suits_texts(arrays);
  positions_.assign(losses_.size(), {});
  for (size_t i = 0; i < losses_.size(); ++i) {
    Loss& loss = losses_[i];
    if (!needs_target(loss)) continue;
    const auto output = static_cast<size_t>(std::ranges::find(tensors_, loss.output) - tensors_.begin());
    if (trial && has_class_axis(loss) && has_rows(loss)) bind_class_axis(*trial, output, arrays.at(loss.target), loss);
    if (trial && has_classes(loss) && loss.target == "target")
      check_class_names(data, trial->output_type(output), loss);
    if (!precedent_ && !texts_)
      positions_[i] =
          find_positions(model_, loss, trial ? trial->output_type(output).rank() : 0, arrays, whole, *inquiry_);
  }
}

void Network::bind_class_axis(const onnx::Trial& trial, size_t output, const data::Samples& target, Loss& loss) {
  const Type& scores = trial.output_type(output);
  if (scores.rank() < 3 || (loss.kind == "dice" && (scores.shape[1] == 1 || scores.shape.back() == 1))) return;
  const Ints fitting =
      fitting_class_axes(scores, {target.dtype(), chain(Shape{scores.shape[0]}, sublist(target.shape(), 1))});
  if (fitting.empty()) return;
  if (precedent_ && !loss.class_axis) loss.class_axis = fitting.back();
  if (loss.class_axis && *loss.class_axis < 0) *loss.class_axis += scores.rank();
  const auto moved = moved_outputs_.find(loss.output);
  const auto [name, place] = moved != moved_outputs_.end() ? moved->second : MovedOutput{loss.output};
  const bool is_soft = std::ssize(target.shape()) == scores.rank() && fitting.size() > 1 && loss.kind != "dice";
  const Ints summing = is_soft ? axes_of_distributions(target, fitting) : Ints();
  // While it is in doubt, a plan is made for the last.
  loss.class_axis = precedent_ ? loss.class_axis
                               : onnx::settle_class_axis(trial, output, name, fitting, summing,
                                                         former_axes(place, scores.rank()), loss.class_axis, *inquiry_)
                                     .value_or(fitting.back());
}

// Returns whether the model had to change.
bool Network::put_samples_first(const onnx::SampleAxes& axes, const onnx::ArrayViews& arrays) {
  std::string counted;
  int64_t samples = 0;
  bool is_changed = false;
  for (const auto& [name, axis] : axes.inputs) {
    const Port port = *std::ranges::find(model_.graph.inputs, name, &Port::name);
    const onnx::ArrayView array = arrays.contains(name) ? arrays.at(name) : onnx::ArrayView();
    const Shape& shape = array.shape;
    const int64_t own = array_axes_[name] = onnx::axis_of_array(array, port, axis);
    if (axis == kNoSamples) {
      notify(strf("'{}' has no samples, so every batch gets all of it", name));
      continue;
    }
    counted = name;
    if (!shape.empty()) samples = shape[own];
    if (axis == 0) continue;
    onnx::take_samples_first(model_, name, axis, std::ssize(port.shape.value_or(shape)));
    notify(strf("the model takes the samples of '{}' on axis {}", name, axis));
    is_changed = true;
  }
  const bool is_own_loss = !std::ranges::all_of(losses_, needs_target);
  for (std::string& tensor : tensors_) {
    const auto found = axes.outputs.find(tensor);
    if (found == axes.outputs.end() || found->second.is_first() || is_own_loss ||
        (found->second.is_merged && losses_.empty()))
      continue;
    check(!loss_model_,
          "the samples of '{}' are not on its first axis, as --loss-model needs; transpose it in the model", tensor);
    tensor = onnx::give_samples_first(model_, tensor, found->second, counted);
    moved_outputs_[tensor] = {found->first, found->second};
    is_changed = true;
  }
  for (const auto& [tensor, moved] : moved_outputs_) {
    const Ints former = former_axes(moved.place, 0);
    for (Loss& loss : losses_) {
      if (loss.output != moved.name) continue;
      loss.output = tensor;
      if (const std::optional<int64_t> axis = loss.class_axis) {
        loss.class_axis =
            std::find(former.begin() + 1, former.end(), *axis < 0 ? *axis + std::ssize(moved.place.shape) : *axis) -
            former.begin();
      }
      if (arrays.contains(loss.target))
        array_axes_.emplace(loss.target, settle_target_axis(loss.target, arrays.at(loss.target), moved.place, samples));
    }
  }
  for (const auto& [name, axis] : options_.sample_axes) {
    const onnx::Names known = chain(onnx::names_of(model_.graph.inputs), std::vector<std::string>{"target"});
    check(arrays.contains(name) || onnx::has(known, name), "--sample-axis: there is no array '{}'{}", name,
          suggest(name, known));
    if (!axes.inputs.contains(name)) array_axes_[name] = axis.value_or(kNoSamples);
  }
  return is_changed;
}

// A target that fits both ways may be laid out as the inputs are, or as the output is.
int64_t Network::settle_target_axis(const std::string& name, const onnx::ArrayView& target,
                                    const onnx::OutputAxis& output, int64_t samples) const {
  const int64_t own = onnx::axis_of_target(target, output, samples);
  const bool inputs_are_first = std::ranges::none_of(array_axes_, [](const auto& entry) { return entry.second > 0; });
  if (own == 0 || target.shape[0] != samples || !inputs_are_first) return own;
  const std::optional<int64_t> option =
      options_.sample_axes.contains(name) ? options_.sample_axes.at(name) : std::nullopt;
  if (const auto fact = inquiry_->settle({"sample_axis", name}, onnx::Evidence<int64_t>(), option)) return fact->value;
  inquiry_->ask(
      {strf("Which axis of '{}' counts the samples? The inputs have them first and the output has not, and "
            "it fits both.",
            name),
       {name},
       {spell_option("--sample-axis", name + "=0"), spell_option("--sample-axis", strf("{}={}", name, own))}});
  return own;
}

int64_t Network::array_axis(const std::string& name) const {
  return array_axes_.contains(name) ? array_axes_.at(name) : 0;
}

Flags Network::ports_with_samples() const {
  Flags flags;
  for (const Port& port : ports_) flags.push_back(has_samples(port.name));
  return flags;
}

int64_t Network::output_axis(size_t output) const {
  return moved_outputs_.contains(tensors_[output]) ? moved_outputs_.at(tensors_[output]).place.axis : 0;
}

data::NamedSamples Network::arranged(const Dataset& data) const {
  const DatasetAccess::Content& content = DatasetAccess::content_of(data);
  data::NamedSamples arrays = content.arrays;
  for (auto& [name, array] : arrays) {
    const int64_t axis = array_axis(name);
    if (axis == kNoSamples || array.shape().empty()) continue;
    check(axis < std::ssize(array.shape()), "the array '{}' is {}, so its samples cannot be on axis {}", name,
          to_string(array.shape()), axis);
    array = content.part_of(array.along(axis));
  }
  return arrays;
}

Tensor with_samples_on(const Tensor& tensor, int64_t axis) {
  if (axis <= 0) return tensor;
  Shape shape = tensor.shape();
  const Shape runs = {shape[0], element_count(shape, 1, axis + 1), element_count(shape, axis + 1, std::ssize(shape))};
  std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + axis + 1);
  return data::Samples(data::StoredArray(tensor.reshaped(runs)), data::counted_in(""))
      .along(1)
      .tensor(tensor.dtype())
      .reshaped(shape);
}

}  // namespace gradloom
