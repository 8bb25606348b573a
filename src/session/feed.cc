#include "session/feed.h"

#include <cmath>

#include "runtime/actor.h"

namespace gradloom {
namespace {

using onnx::Port;

bool fits(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(
      shape, declared, [](int64_t length, int64_t wanted) { return wanted == Port::kDynamic || wanted == length; });
}

// The shape that a sample takes, where only axes of length one, or flattening, differ from what is declared.
std::optional<Shape> adapted(const Shape& sample, const Shape& declared) {
  if (fits(sample, declared)) return sample;
  const Shape lengths = squeezed(sample);
  if (fits(lengths, squeezed(declared))) {
    Shape shape = declared;
    auto next = lengths.begin();
    for (int64_t& length : shape) length = length == 1 ? 1 : *next++;
    return shape;
  }
  const bool one_is_flat = lengths.size() == 1 || squeezed(declared).size() == 1;
  if (one_is_flat && !contains(declared, Port::kDynamic) && element_count(sample) == element_count(declared)) {
    return declared;
  }
  return std::nullopt;
}

std::string describe(const Port& port) {
  onnx::Names axes;
  for (size_t axis = 0; axis < port.shape->size(); ++axis) {
    const std::string& name = port.axis_names[axis];
    axes.push_back((*port.shape)[axis] != Port::kDynamic ? std::to_string((*port.shape)[axis])
                   : name.empty()                        ? "any"
                                                         : name);
  }
  return "[" + join(axes, ",") + "]";
}

Tensor reshaped_for(const Port& port, const Tensor& array) {
  if (!port.shape || fits(array.shape(), *port.shape)) return array;
  if (array.size() == 1 && squeezed(*port.shape).empty()) return array.reshaped(*port.shape);
  const bool has_samples = !array.shape().empty() && !port.shape->empty();
  const std::optional<Shape> sample =
      has_samples ? adapted(sublist(array.shape(), 1), sublist(*port.shape, 1)) : std::nullopt;
  if (!sample) {
    fail(
        "the array '{}' has the shape {}, but the model's input has {}; reshape or transpose the array, with the "
        "samples on axis 0",
        port.name, to_string(array.shape()), describe(port));
  }
  return array.reshaped(chain(Shape{array.shape()[0]}, *sample));
}

// Fails with the first element that `is_good` refuses.
template <class IsGood>
void check_elements(const std::string& name, const Tensor& array, const std::string& expected, const IsGood& is_good) {
  constexpr int64_t kBlock = 4096;
  std::vector<double> values(kBlock);
  for (int64_t begin = 0; begin < array.size(); begin += kBlock) {
    const int64_t count = std::min(kBlock, array.size() - begin);
    convert_elements(array.dtype(), array.data() + begin * size_of(array.dtype()), DType::kF64, values.data(), count);
    for (int64_t i = 0; i < count; ++i) {
      if (is_good(values[i])) continue;
      const int64_t sample = array.shape().empty() ? 0 : (begin + i) / (array.size() / array.shape()[0]);
      fail("the array '{}' holds {} in sample {} (counting from 0); expected {}", name, values[i], sample, expected);
    }
  }
}

void check_convertible(const std::string& name, const Tensor& array, DType dtype) {
  if (is_float(dtype) || dtype == array.dtype()) return;
  visit_dtype(dtype, [&]<class T>() {
    check_elements(name, array, strf("a value that the model's {} input can hold", dtype),
                   [](double value) { return convert_element<double>(convert_element<T>(value)) == value; });
  });
}

std::string names_in(const Arrays& arrays) {
  onnx::Names names;
  for (const auto& [name, array] : arrays) names.push_back("'" + name + "'");
  return names.empty() ? "none" : join(names);
}

}  // namespace

Feed::Feed(const std::vector<Port>& ports, const Arrays& arrays, bool is_whole) {
  const Port* counted = nullptr;
  for (const Port& port : ports) {
    if (!arrays.contains(port.name)) {
      fail("there is no array for '{0}'; the data has {1}. Add it under that name, or give --data {0}=FILE", port.name,
           names_in(arrays));
    }
    const Tensor& array = arrays_.emplace_back(reshaped_for(port, arrays.at(port.name)));
    check_convertible(port.name, array, dtypes_.emplace_back(port.dtype.value_or(array.dtype())));
    if (array.shape().empty()) continue;
    if (counted == nullptr) {
      counted = &port;
      samples_ = array.shape()[0];
    }
    check(is_whole || array.shape()[0] == samples_,
          "the array '{}' has {} samples, but '{}' has {}; each needs as many on axis 0", port.name, array.shape()[0],
          counted->name, samples_);
  }
  check(is_whole || samples_ > 0, "the data has no samples");
}

LoadedBatch Feed::whole() const {
  LoadedBatch loaded = {.samples = samples_};
  for (size_t i = 0; i < arrays_.size(); ++i) {
    Tensor& buffer = loaded.buffers.emplace_back(converted(arrays_[i], dtypes_[i]));
    loaded.batch.types.push_back(type_of(buffer));
    loaded.batch.data.push_back(buffer.data());
  }
  return loaded;
}

LoadedBatch Feed::make_room(int64_t samples) const {
  Feed room = *this;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (!arrays_[i].shape().empty()) {
      room.arrays_[i] = Tensor(dtypes_[i], chain(Shape{samples}, sublist(arrays_[i].shape(), 1)));
    }
  }
  return room.whole();
}

void Feed::load(std::span<const int64_t> samples, LoadedBatch& room) const {
  room.samples = std::ssize(samples);
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (arrays_[i].shape().empty()) continue;
    room.batch.types[i].shape[0] = room.samples;
    data::copy_samples(arrays_[i], samples, dtypes_[i], room.batch.data[i]);
  }
}

void Feed::select(const LoadedBatch& loaded, int64_t begin, int64_t end, Batch& part) {
  part.whole_samples = loaded.samples;
  for (size_t i = 0; i < loaded.buffers.size(); ++i) {
    const Type& type = loaded.batch.types[i];
    part.data[i] = loaded.batch.data[i];
    if (type.shape.empty()) continue;
    part.types[i].shape[0] = end - begin;
    part.data[i] = static_cast<std::byte*>(part.data[i]) + type.bytes() / loaded.samples * begin;
  }
}

void for_each_batch(const Feed& feed, data::BatchOrder order, int64_t first, int64_t end,
                    const std::function<void(int64_t, const LoadedBatch&)>& consume) {
  Register batches(2);
  std::vector<LoadedBatch> slots;
  slots.reserve(batches.depth());
  for (int64_t slot = 0; slot < batches.depth(); ++slot) slots.push_back(feed.make_room(order.batch_size(0)));
  const Actor loader = {{}, {&batches}, end - first, [&](int64_t turn) {
                          feed.load(order.samples(first + turn), slots[batches.slot(turn)]);
                        }};
  const Actor consumer = {
      {&batches}, {}, end - first, [&](int64_t turn) { consume(first + turn, slots[batches.slot(turn)]); }};
  run_actors({loader, consumer});
}

void check_labels(const std::string& name, const Tensor& labels, int64_t classes, int64_t ignore_index) {
  const std::string expected = strf("a label from 0 to {}, since the output has {} classes, or {} to ignore it",
                                    classes - 1, classes, ignore_index);
  check_elements(name, labels, expected, [&](double label) {
    return label == static_cast<double>(ignore_index) ||
           (label >= 0 && label < static_cast<double>(classes) && label == std::floor(label));
  });
}

void check_probabilities(const std::string& name, const Tensor& targets) {
  check_elements(name, targets, "a target from 0 to 1 for bce",
                 [](double target) { return target >= 0 && target <= 1; });
}

bool holds_only(const Tensor& array, int64_t label) {
  for (int64_t i = 0; i < array.size(); ++i) {
    double value = 0;
    convert_elements(array.dtype(), array.data() + i * size_of(array.dtype()), DType::kF64, &value, 1);
    if (value != static_cast<double>(label)) return false;
  }
  return true;
}

Tensor number_labels(const std::string& name, const Tensor& labels, const Ints& known, int64_t ignore_index) {
  if (is_float(labels.dtype()) && labels.shape().size() == 2 && labels.shape()[1] == std::ssize(known)) return labels;
  std::map<int64_t, int64_t> positions;
  for (int64_t i = 0; i < std::ssize(known); ++i) positions[known[i]] = i;
  positions[ignore_index] = kIgnoredPosition;
  check_elements(name, labels, strf("one of the model's labels, {}", join(known)), [&](double label) {
    return label == std::floor(label) && positions.contains(convert_element<int64_t>(label));
  });
  Ints numbers = to_ints(converted(labels, DType::kF64));
  for (int64_t& number : numbers) number = positions.at(number);
  return from_ints({DType::kI64, labels.shape()}, numbers);
}

}  // namespace gradloom
