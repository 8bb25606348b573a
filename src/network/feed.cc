#include "network/feed.h"

#include "dataset/texts.h"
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

// "the array 'x' of train.npz"
std::string describe(const std::string& name, const Samples& array) {
  const std::string path = array.origin(0).path;
  return strf("the array '{}'{}{}", name, path.empty() ? "" : " of ", path);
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
        "{} has the shape {}, but the model's input has {}; reshape or transpose the array, with the "
        "samples on axis 0, or say where they are with --sample-axis",
        describe(port.name, array), to_string(array.shape()), describe(port));
  }
  return array.reshaped(chain(Shape{array.shape()[0]}, *sample));
}

std::string names_in(const data::NamedSamples& arrays) {
  onnx::Names names;
  for (const auto& [name, array] : arrays) {
    if (name != Texts::kNumbers) names.push_back(describe(name, array));
  }
  return names.empty() ? "none" : join(names);
}

void add_buffer(const Tensor& buffer, LoadedBatch& loaded) {
  loaded.batch.types.push_back(type_of(buffer));
  loaded.batch.data.push_back(loaded.buffers.emplace_back(buffer).data());
}

// In memory that is laid out as this array of the batch.
void* row_in(void* memory, const LoadedBatch& loaded, size_t array, int64_t row) {
  return static_cast<std::byte*>(memory) + loaded.batch.types[array].bytes() / loaded.samples * row;
}

// Room for one batch, which the loader fills while the step reads another. The register keeps those two threads in
// order. On a device, events keep the copies and the kernels in the same order.
class Slot {
 public:
  Slot(LoadedBatch made, Device& device)
      : room(std::move(made)), device_(device), filled_(device.make_event()), emptied_(device.make_event()) {
    filled_->record(Lane::kInput);
  }
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() {
    try {
      filled_->wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed copies no more
    }
  }

  void begin_filling() {
    filled_->wait();
    emptied_->hold(Lane::kInput);
  }
  void upload(Interval rows) {
    for (size_t i = 0; i < room.batch.uploaded.size(); ++i) {
      const Type& type = room.batch.types[i];
      if (!room.has_samples[i]) continue;
      device_.copy(Lane::kInput, row_in(room.batch.uploaded[i], room, i, rows.begin),
                   row_in(room.batch.data[i], room, i, rows.begin), type.bytes() / room.samples * rows.size());
    }
    filled_->record(Lane::kInput);
  }
  void begin_reading() { filled_->hold(Lane::kCompute); }
  void end_reading() { emptied_->record(Lane::kCompute); }

  LoadedBatch room;

 private:
  using Lane = Device::Lane;

  Device& device_;
  std::unique_ptr<Device::Event> filled_;
  std::unique_ptr<Device::Event> emptied_;
};

}  // namespace

Feed::Feed(const std::vector<Port>& ports, Flags has_samples, const data::NamedSamples& arrays, bool is_whole,
           std::shared_ptr<const Texts> texts)
    : has_samples_(std::move(has_samples)), texts_(std::move(texts)) {
  if (texts_) numbers_ = arrays.at(Texts::kNumbers);
  const Port* counted = nullptr;
  for (const Port& port : ports) {
    if (!arrays.contains(port.name)) {
      fail("there is no array for '{0}'; the data has {1}. Add it under that name, or give --data {0}=FILE", port.name,
           names_in(arrays));
    }
    const Samples& array = arrays_.emplace_back(reshaped_for(port, arrays.at(port.name)));
    check_convertible(port.name, array, dtypes_.emplace_back(port.dtype.value_or(array.dtype())));
    if (array.shape().empty()) has_samples_[arrays_.size() - 1] = false;
    if (!has_samples_[arrays_.size() - 1]) continue;
    if (counted == nullptr) {
      counted = &port;
      samples_ = array.shape()[0];
    }
    if (is_whole) continue;
    check(array.count() > 0, "{} has no samples", describe(port.name, array));
    check(array.count() == samples_,
          "{} has {} samples, but {} has {}; each needs as many on axis 0, unless --sample-axis names another",
          describe(port.name, array), array.count(), describe(counted->name, arrays.at(counted->name)), samples_);
  }
  port_dtypes_ = dtypes_;
  check(is_whole || samples_ > 0, "the data has no samples");
}

Feed& Feed::suit(const Device& device) {
  dtypes_ = port_dtypes_;
  for (size_t i = 0; !is_host(device) && !texts_ && i < arrays_.size(); ++i) {
    if (size_of(arrays_[i].dtype()) < size_of(dtypes_[i])) dtypes_[i] = arrays_[i].dtype();
  }
  return *this;
}

data::Origin Feed::origin(int64_t sample) const {
  const auto counted = std::ranges::find(arrays_, samples_, &Samples::count);
  return counted != arrays_.end() ? counted->origin(sample) : data::counted_in("")(sample);
}

LoadedBatch Feed::whole() const {
  LoadedBatch loaded = {.samples = samples_, .has_samples = has_samples_};
  for (size_t i = 0; i < arrays_.size(); ++i) add_buffer(arrays_[i].tensor(dtypes_[i]), loaded);
  return loaded;
}

LoadedBatch Feed::make_room(int64_t samples, Device& device) const {
  LoadedBatch room = {.samples = samples, .has_samples = has_samples_, .texts = texts_};
  for (size_t i = 0; i < arrays_.size(); ++i) {
    Type type = {dtypes_[i], arrays_[i].shape()};
    if (has_samples_[i]) type.shape[0] = samples;
    const auto memory = [&](Device::Memory kind) { return device.allocate(type.bytes(), kind); };
    add_buffer({type.dtype, type.shape, memory(Device::Memory::kPinned)}, room);
    if (!is_host(device))
      room.batch.uploaded.push_back(room.on_device.emplace_back(memory(Device::Memory::kPrivate)).get());
    if (has_samples_[i]) continue;
    arrays_[i].read(iota(0, arrays_[i].count()), data::kPlain, type.dtype, room.batch.data[i]);
    if (!is_host(device)) device.copy(Device::Lane::kInput, room.batch.uploaded[i], room.batch.data[i], type.bytes());
  }
  return room;
}

void Feed::load(std::span<const int64_t> samples, Interval rows, LoadedBatch& room, int64_t epoch) const {
  room.samples = std::ssize(samples);
  if (numbers_) {
    room.numbers.resize(samples.size());
    numbers_->read(samples, data::kPlain, DType::kI64, room.numbers.data());
  }
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (!has_samples_[i]) continue;
    room.batch.types[i].shape[0] = room.samples;
    arrays_[i].read(samples.subspan(rows.begin, rows.size()), epoch, dtypes_[i],
                    row_in(room.batch.data[i], room, i, rows.begin));
  }
}

void Feed::select(const LoadedBatch& loaded, int64_t begin, int64_t end, Batch& part) {
  part.whole_samples = loaded.samples;
  part.first_sample = begin;
  part.uploaded = loaded.batch.uploaded;
  for (size_t i = 0; i < loaded.buffers.size(); ++i) {
    part.data[i] = loaded.batch.data[i];
    if (!loaded.has_samples[i]) continue;
    part.types[i].shape[0] = end - begin;
    part.data[i] = row_in(part.data[i], loaded, i, begin);
    if (!part.uploaded.empty()) part.uploaded[i] = row_in(part.uploaded[i], loaded, i, begin);
  }
}

void for_each_batch(const Feed& feed, data::BatchOrder order, Interval steps, const Workspace& workspace, int64_t parts,
                    bool augments, const std::function<void(int64_t, const LoadedBatch&)>& consume) {
  Device& device = workspace.backend().device();
  Register batches(2);
  std::deque<Slot> slots;
  for (int64_t slot = 0; slot < batches.depth(); ++slot)
    slots.emplace_back(feed.make_room(order.batch_size(0), device), device);
  // It is read here, since the other thread may compile.
  const bool is_shared =
      workspace.position().mesh[kDataAxis] > 1 && !workspace.reads_batches_whole && feed.texts() == nullptr;
  const auto load = [&](int64_t turn) {
    Slot& slot = slots[batches.slot(turn)];
    const std::span<const int64_t> samples = order.samples(steps.begin + turn);
    const int64_t count = is_shared ? std::min(parts, std::ssize(samples)) : 1;
    slot.begin_filling();
    for (int64_t part = 0; part < count; ++part) {
      Interval rows = Interval::share(std::ssize(samples), part, count);
      if (is_shared && layout_of_samples(rows.size(), workspace.position().mesh).is_split()) {
        const Interval own = workspace.position().share(kDataAxis, rows.size());
        rows = {rows.begin + own.begin, rows.begin + own.end};
      }
      feed.load(samples, rows, slot.room, augments ? order.epoch(steps.begin + turn) : data::kPlain);
      slot.upload(rows);
    }
  };
  const auto use = [&](int64_t turn) {
    Slot& slot = slots[batches.slot(turn)];
    slot.begin_reading();
    consume(steps.begin + turn, slot.room);
    slot.end_reading();
  };
  run_actors({{{}, {&batches}, steps.size(), load}, {{&batches}, {}, steps.size(), use}});
}

}  // namespace gradloom
