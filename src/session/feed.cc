#include "session/feed.h"

#include "runtime/actor.h"

namespace gradloom {
namespace {

using data::Samples;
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

Samples reshaped_for(const Port& port, const Samples& array) {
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

std::string names_in(const data::NamedSamples& arrays) {
  onnx::Names names;
  for (const auto& [name, array] : arrays) names.push_back("'" + name + "'");
  return names.empty() ? "none" : join(names);
}

void add_buffer(const Tensor& buffer, LoadedBatch& loaded) {
  loaded.batch.types.push_back(type_of(buffer));
  loaded.batch.data.push_back(loaded.buffers.emplace_back(buffer).data());
}

}  // namespace

Feed::Feed(const std::vector<Port>& ports, const data::NamedSamples& arrays, bool is_whole) {
  const Port* counted = nullptr;
  for (const Port& port : ports) {
    if (!arrays.contains(port.name)) {
      fail("there is no array for '{0}'; the data has {1}. Add it under that name, or give --data {0}=FILE", port.name,
           names_in(arrays));
    }
    const Samples& array = arrays_.emplace_back(reshaped_for(port, arrays.at(port.name)));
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

data::Origin Feed::origin(int64_t sample) const {
  const auto counted = std::ranges::find(arrays_, samples_, &Samples::count);
  return counted != arrays_.end() ? counted->origin(sample) : data::counted_in("")(sample);
}

LoadedBatch Feed::whole() const {
  LoadedBatch loaded = {.samples = samples_};
  for (size_t i = 0; i < arrays_.size(); ++i) add_buffer(arrays_[i].tensor(dtypes_[i]), loaded);
  return loaded;
}

LoadedBatch Feed::make_room(int64_t samples) const {
  LoadedBatch room = {.samples = samples};
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Shape& shape = arrays_[i].shape();
    add_buffer(
        shape.empty() ? arrays_[i].tensor(dtypes_[i]) : Tensor(dtypes_[i], chain(Shape{samples}, sublist(shape, 1))),
        room);
  }
  return room;
}

void Feed::load(std::span<const int64_t> samples, LoadedBatch& room, int64_t epoch) const {
  room.samples = std::ssize(samples);
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (arrays_[i].shape().empty()) continue;
    room.batch.types[i].shape[0] = room.samples;
    arrays_[i].read(samples, epoch, dtypes_[i], room.batch.data[i]);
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
                          feed.load(order.samples(first + turn), slots[batches.slot(turn)], order.epoch(first + turn));
                        }};
  const Actor consumer = {
      {&batches}, {}, end - first, [&](int64_t turn) { consume(first + turn, slots[batches.slot(turn)]); }};
  run_actors({loader, consumer});
}

}  // namespace gradloom
