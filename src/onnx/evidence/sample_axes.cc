#include "onnx/evidence/sample_axes.h"

#include "onnx/evidence/exporter.h"
#include "onnx/evidence/record.h"
#include "onnx/format/editor.h"
#include "ops/control.h"
#include "passes/rebatch.h"

namespace gradloom::onnx {
namespace {

using enum Strength;

constexpr const char* kTopic = "sample_axis";

// Whether an array has the lengths that an input fixes, on all axes but one.
bool fits_besides(const Shape& array, const Port& input, int64_t axis) {
  if (!input.shape) return axis < std::ssize(array);
  if (array.size() != input.shape->size()) return false;
  return std::ranges::all_of(iota(0, std::ssize(array)), [&](int64_t i) {
    return i == axis || (*input.shape)[i] == Port::kDynamic || (*input.shape)[i] == array[i];
  });
}

std::optional<int64_t> axis_named_batch(const Port& port) {
  const auto is_batch = [](const std::string& name) { return has_part(name, {"batch", "Batch", "BATCH"}); };
  if (std::ranges::count_if(port.axis_names, is_batch) != 1) return std::nullopt;
  return std::ranges::find_if(port.axis_names, is_batch) - port.axis_names.begin();
}

Ints moving_to_front(int64_t axis, int64_t rank) { return chain(Ints{axis}, without(iota(0, rank), {axis})); }

// Each way in which the samples of a trial stay apart, from its inputs to its outputs.
class Readings {
 public:
  Readings(const Trial& trial, const Names& tensors) : trial_(trial), tensors_(tensors) {
    for (size_t i = 0; i < trial.graph.outputs.size(); ++i) {
      if (trial.is_data[trial.graph.outputs[i]] && trial.output_type(i).size() > 1) outputs_.push_back(i);
    }
  }

  // The readings in which there are so many samples.
  std::vector<SampleAxes> with(int64_t samples) const {
    std::vector<SampleAxes> found;
    for (const OutputAxis& place : outputs_.empty() ? std::vector<OutputAxis>() : places(outputs_[0], samples)) {
      SampleAxes reading;
      if (!extend(reading, outputs_[0], place, samples)) continue;
      for (const size_t output : sublist(outputs_, 1)) {
        for (const OutputAxis& other : places(output, samples)) {
          if (extend(reading, output, other, samples)) break;
        }
      }
      found.push_back(reading);
      if (place.is_first() &&
          std::ranges::none_of(trial_.ports, [](const Port& port) { return axis_named_batch(port) > 0; }))
        break;
    }
    return found;
  }

 private:
  std::vector<OutputAxis> places(size_t output, int64_t samples) const {
    const Shape& shape = trial_.output_type(output).shape;
    std::vector<OutputAxis> found;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] % samples == 0) found.push_back({axis, false, shape});
      if (shape[axis] % samples == 0 && shape[axis] > samples) found.push_back({axis, true, shape});
    }
    return found;
  }

  // An input that has an axis of the right length need not have samples, so it is tried both ways.
  bool extend(SampleAxes& reading, size_t output, const OutputAxis& place, int64_t samples) const {
    const int64_t stride =
        dense_strides(place.shape)[place.axis] * (place.is_merged ? 1 : place.shape[place.axis] / samples);
    Flags all(trial_.graph.inputs.size());
    Flags first = all;
    for (size_t i = 0; i < trial_.ports.size(); ++i) {
      first[i] = (all[i] = contains(trial_.input_shape(i), samples)) && !any(first);
    }
    std::optional<InputStrides> strides = input_strides(trial_.graph, samples, all, output, stride);
    if (!strides && first != all) strides = input_strides(trial_.graph, samples, first, output, stride);
    if (!strides) return false;
    std::map<std::string, int64_t> inputs = reading.inputs;
    bool has_samples = false;
    for (size_t i = 0; i < strides->size(); ++i) {
      const int64_t own = (*strides)[i].value_or(0);
      if (i >= trial_.ports.size() && own != 0) return false;
      if (i >= trial_.ports.size() || !(*strides)[i]) continue;
      const Shape& shape = trial_.input_shape(i);
      int64_t axis = kNoSamples;
      for (int64_t k = 0; k < std::ssize(shape); ++k) {
        if (shape[k] == samples && dense_strides(shape)[k] == own) axis = k;
      }
      if ((own != 0 && axis == kNoSamples) || inputs.emplace(trial_.ports[i].name, axis).first->second != axis)
        return false;
      has_samples |= own != 0;
    }
    if (!has_samples) return false;
    reading.inputs = inputs;
    if (output < tensors_.size()) reading.outputs[tensors_[output]] = place;
    return true;
  }

  const Trial& trial_;
  const Names& tensors_;
  std::vector<size_t> outputs_;
};

class SampleAxisFinder {
 public:
  SampleAxisFinder(const Model& model, const Names& tensors, const std::optional<Trial>& trial,
                   const ArrayViews& arrays, const AxisOptions& options, Inquiry& inquiry)
      : tensors_(tensors), trial_(trial), arrays_(arrays), options_(options), inquiry_(inquiry) {
    const std::set<std::string> needed = needed_names(model.graph, tensors);
    for (const Port& port : model.graph.inputs) {
      if (needed.contains(port.name) && !shape_of(port).empty()) ports_.push_back(port);
    }
    for (const auto& [name, axis] : Record(model).sample_axes) recorded_[name] = axis.value_or(kNoSamples);
  }

  SampleAxes run() {
    std::map<std::string, int64_t> stated;
    for (const Port& port : ports_) {
      if (const std::optional<int64_t> axis = stated_axis(port)) stated[port.name] = *axis;
    }
    const auto lead = std::ranges::find_if(
        ports_, [&](const Port& port) { return !stated.contains(port.name) || stated[port.name] != kNoSamples; });
    if (lead == ports_.end()) return {stated};
    const std::vector<SampleAxes> readings = find_readings(*lead);
    const std::optional<int64_t> axis = settle(*lead, readings);
    if (!axis) return {};
    stated[lead->name] = *axis;
    const auto agrees = [&](const SampleAxes& reading) { return reading.inputs.at(lead->name) == *axis; };
    const auto reading = std::ranges::find_if(readings, agrees);
    SampleAxes axes = reading != readings.end() ? *reading : SampleAxes{.outputs = outputs_of_one_sample(*lead, *axis)};
    stated.merge(axes.inputs);
    for (const Port& port : ports_) stated.emplace(port.name, by_lengths(port, count_of(*lead, *axis)));
    axes.inputs = stated;
    return axes;
  }

 private:
  Shape shape_of(const Port& port) const {
    return arrays_.contains(port.name) ? arrays_.at(port.name).shape : port.shape.value_or(Shape());
  }
  int64_t count_of(const Port& port, int64_t axis) const {
    const Shape shape = shape_of(port);
    return axis == kNoSamples
               ? 0
               : shape[axis_of_array(arrays_.contains(port.name) ? arrays_.at(port.name) : ArrayView{shape}, port,
                                     axis)];
  }

  std::optional<int64_t> option_for(const Port& port) const {
    if (!options_.contains(port.name)) return std::nullopt;
    return options_.at(port.name).value_or(kNoSamples);
  }

  Evidence<int64_t> recorded(const Port& port) const {
    Evidence<int64_t> evidence;
    if (recorded_.contains(port.name)) evidence.add(kRecord, recorded_.at(port.name), "by the exporter's record");
    return evidence;
  }

  std::optional<int64_t> stated_axis(const Port& port) const {
    const std::optional<Fact<int64_t>> fact = inquiry_.settle({kTopic, port.name}, recorded(port));
    const std::optional<int64_t> axis = option_for(port) ? option_for(port)
                                        : fact           ? std::optional(fact->value)
                                                         : std::nullopt;
    const int64_t rank = std::ssize(port.shape.value_or(shape_of(port)));
    check(!axis || (*axis >= kNoSamples && *axis < rank),
          "the samples of '{}' cannot be on axis {}, since it has {} axes", port.name, axis.value_or(0), rank);
    return axis;
  }

  // The readings that the arrays fit, with one for each axis of the leading input at most.
  std::vector<SampleAxes> find_readings(const Port& lead) const {
    if (!trial_) return {};
    const Readings readings(*trial_, tensors_);
    const Shape& shape = tried(lead);
    std::vector<SampleAxes> found;
    std::set<int64_t> tried = {0, 1};
    std::set<int64_t> axes;
    for (const int64_t length : shape) {
      for (const SampleAxes& reading :
           tried.insert(length).second ? readings.with(length) : std::vector<SampleAxes>()) {
        if (reading.inputs.contains(lead.name) && fits_arrays(reading) &&
            axes.insert(reading.inputs.at(lead.name)).second) {
          found.push_back(reading);
        }
      }
      if (axes.contains(0) && axis_named_batch(lead).value_or(0) == 0 && !options_.contains(lead.name) &&
          recorded(lead).weigh().value_or(Fact<int64_t>()).value == 0)
        break;
    }
    // The leading input may itself be the one without samples.
    for (size_t i = 0; found.empty() && i < trial_->ports.size(); ++i) {
      const Shape& other = trial_->input_shape(i);
      for (const SampleAxes& reading :
           !other.empty() && tried.insert(other[0]).second ? readings.with(other[0]) : std::vector<SampleAxes>()) {
        if (reading.inputs.contains(lead.name) && fits_arrays(reading) && found.empty()) found.push_back(reading);
      }
    }
    return found;
  }

  bool fits_arrays(const SampleAxes& reading) const {
    std::set<int64_t> counts;
    for (const Port& port : ports_) {
      if (!reading.inputs.contains(port.name) || !arrays_.contains(port.name)) continue;
      const int64_t axis = reading.inputs.at(port.name);
      if (axis != kNoSamples) counts.insert(count_of(port, axis));
      if (axis == kNoSamples && !fits_besides(shape_of(port), port, kNoSamples)) return false;
    }
    return counts.size() <= 1;
  }

  bool scans(int64_t length) const {
    return trial_ && std::ranges::any_of(trial_->graph.nodes, [&](const Node& node) {
             return node.is(op::kScan) && ScanLayout::of(node.attributes).length == length;
           });
  }

  const Shape& tried(const Port& port) const {
    return trial_->input_shape(std::ranges::find(trial_->ports, port.name, &Port::name) - trial_->ports.begin());
  }

  // Adds what follows from the lengths that an input fixes. The graph has `shown` some axes to keep samples apart.
  void add_lengths(const Port& lead, const Ints& shown, Evidence<int64_t>& evidence) const {
    const Shape declared = lead.shape.value_or(Shape());
    const Shape array = shape_of(lead);
    if (!trial_ || declared.empty() || declared[0] == 1 || declared.size() != array.size() ||
        axis_named_batch(lead) == 0)
      return;
    const bool is_scanned = scans(tried(lead)[0]);
    if (!shown.empty()) {
      const bool is_only_open = declared[0] != array[0] && shown[0] > 0 && declared[shown[0]] == array[shown[0]];
      if (is_only_open && !is_scanned)
        evidence.add(kDoubt, 0, "the array has the length that the file fixes on that axis, but not on axis 0");
    } else if (declared.size() > 1 && declared[1] == 1 && fits_besides(array, lead, 1) &&
               (array[1] > 1 || is_scanned)) {
      // Nothing shows along an axis that is fixed at one.
      evidence.add(kStructure, 1, "the graph mixes the positions of axis 0");
    } else if (is_scanned) {
      evidence.add(kDoubt, kNoSamples, "a recurrent layer runs along axis 0");
    }
  }

  std::optional<int64_t> settle(const Port& lead, const std::vector<SampleAxes>& readings) {
    Ints shown;
    for (const SampleAxes& reading : readings) shown.push_back(reading.inputs.at(lead.name));
    const std::optional<int64_t> named = axis_named_batch(lead);
    Evidence<int64_t> evidence = recorded(lead);
    if (named) evidence.add(kHint, *named, strf("axis {} is called '{}'", *named, lead.axis_names[*named]));
    for (const int64_t axis : shown) {
      evidence.add(shown.size() == 1 ? kStructure : kSuggestion, axis,
                   axis == kNoSamples ? "every sample reads all of it"
                                      : strf("the graph keeps the positions of axis {} apart", axis));
    }
    const size_t facts = evidence.reasons().size();
    add_lengths(lead, shown, evidence);
    // A file that is exported for one sample shows nothing along its first axis, whatever it shows along others.
    const bool is_one = lead.shape && !lead.shape->empty() && (*lead.shape)[0] == 1;
    const bool shows_nothing = shown.empty() && evidence.reasons().size() == facts;
    if (named.value_or(0) == 0 && (contains(shown, 0) || shows_nothing || is_one))
      evidence.add(kProof, 0, "the first axis");

    const std::optional<Fact<int64_t>> fact = inquiry_.settle({kTopic, lead.name}, evidence, option_for(lead));
    if (fact) return fact->value;
    Question question = {strf("Which axis of '{}' counts the samples? That is not clear: {}.", lead.name,
                              join(evidence.reasons(), "; ")),
                         {lead.name}};
    for (const Ints axes = chain(Ints{0, named.value_or(0)}, shown);
         const int64_t axis : std::set(axes.begin(), axes.end())) {
      question.options.push_back(
          spell_option("--sample-axis", strf("{}={}", lead.name, axis == kNoSamples ? "none" : std::to_string(axis))));
    }
    if (question.options.size() == 1) question.options.push_back(spell_option("--sample-axis", lead.name + "=none"));
    inquiry_.ask(question);
    return std::nullopt;
  }

  // Where the graph shows nothing of an input, its array may have as many samples as the others on one axis alone.
  int64_t by_lengths(const Port& port, int64_t samples) const {
    const Shape array = shape_of(port);
    if (!arrays_.contains(port.name) || array[0] == samples || !port.shape) return 0;
    const int64_t axis = std::ranges::find(array, samples) - array.begin();
    const bool is_fixed = array == *port.shape;
    if (!is_fixed && std::ranges::count(array, samples) == 1 && fits_besides(array, port, axis) &&
        (*port.shape)[0] == array[0])
      return axis;
    return is_fixed ? kNoSamples : 0;
  }

  // With a batch of one, an output's samples are on its first axis of that length.
  std::map<std::string, OutputAxis> outputs_of_one_sample(const Port& lead, int64_t axis) const {
    std::map<std::string, OutputAxis> outputs;
    if (!trial_ || axis <= 0) return outputs;
    const int64_t samples = tried(lead)[axis];
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const Shape& shape = trial_->output_type(i).shape;
      const bool is_like_input = axis < std::ssize(shape) && shape[axis] == samples && shape[0] != samples;
      if (is_like_input) outputs[tensors_[i]] = {axis, false, shape};
    }
    return outputs;
  }

  const Names& tensors_;
  const std::optional<Trial>& trial_;
  const ArrayViews& arrays_;
  const AxisOptions& options_;
  Inquiry& inquiry_;
  std::vector<Port> ports_;  // that the tensors need, and that are no scalars
  std::map<std::string, int64_t> recorded_;
};

}  // namespace

SampleAxes find_sample_axes(const Model& model, const Names& tensors, const std::optional<Trial>& trial,
                            const ArrayViews& arrays, const AxisOptions& options, Inquiry& inquiry) {
  return SampleAxisFinder(model, tensors, trial, arrays, options, inquiry).run();
}

int64_t axis_of_array(const ArrayView& array, const Port& input, int64_t axis) {
  return axis == kNoSamples || (!array.has_samples_first && fits_besides(array.shape, input, axis)) ? axis : 0;
}

// A target is shaped like the output, or like the output without its classes, or else has its samples first.
int64_t axis_of_target(const ArrayView& array, const OutputAxis& output, int64_t samples) {
  const int64_t own = output.axis + (output.is_merged ? 1 : 0);
  for (const int64_t axis : {own, own - 1}) {
    if (!array.has_samples_first && axis >= 0 && axis < std::ssize(array.shape) && array.shape[axis] == samples)
      return axis;
  }
  return 0;
}

void take_samples_first(Model& model, const std::string& input, int64_t axis, int64_t rank) {
  const std::string moved = FreshNames(model).take(input + "_as_declared");
  edit_graphs(model.graph, [&](GraphDef& graph, const GraphDef&) {
    for (NodeDef& node : graph.nodes) std::ranges::replace(node.inputs, input, moved);
  });
  const Ints order = moving_to_front(axis, rank);
  model.opsets.emplace("", kNewestOpset);
  model.graph.nodes.insert(model.graph.nodes.begin(), {.op_type = "Transpose",
                                                       .inputs = {input},
                                                       .outputs = {moved},
                                                       .attributes = {{"perm", inverse_permutation(order)}}});
  Port& port = *std::ranges::find(model.graph.inputs, input, &Port::name);
  if (!port.shape) return;
  port.shape = pick(*port.shape, order);
  std::rotate(port.axis_names.begin(), port.axis_names.begin() + axis, port.axis_names.begin() + axis + 1);
}

std::string give_samples_first(Model& model, const std::string& tensor, const OutputAxis& output,
                               const std::string& counted) {
  Editor editor(model, tensor);
  const int64_t rank = std::ssize(output.shape);
  if (!output.is_merged) return editor.add("Transpose", {tensor}, {{"perm", moving_to_front(output.axis, rank)}});
  const auto lengths = [&](const std::string& name, const Ints& axes) {
    return editor.add("Gather", {editor.add("Shape", {name}), editor.add_ints({std::ssize(axes)}, axes)});
  };
  const Names parts = {lengths(tensor, iota(0, output.axis)), editor.add_ints({1}, {-1}), lengths(counted, {0}),
                       lengths(tensor, iota(output.axis + 1, rank))};
  const std::string split = editor.add("Reshape", {tensor, editor.add("Concat", parts, {{"axis", int64_t{0}}})});
  return editor.add("Transpose", {split}, {{"perm", moving_to_front(output.axis + 1, rank + 1)}});
}

}  // namespace gradloom::onnx
