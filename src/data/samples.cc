#include "data/samples.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/lists.h"
#include "base/random.h"

namespace gradloom::data {
namespace {

// "split" in ASCII.
constexpr std::uint64_t kSplitStream = 0x73706c6974;

struct Stretches {
  int64_t kept_count;
  int64_t held_count;
  std::uint64_t key;

  int64_t kept_before(int64_t stretch) const {
    return static_cast<int64_t>(__int128_t{stretch} * kept_count / held_count);
  }
  int64_t held(int64_t stretch) const {
    const int64_t length = kept_before(stretch + 1) - kept_before(stretch) + 1;
    return kept_before(stretch) + stretch + static_cast<int64_t>(random_bits(key, stretch) % length);
  }
  int64_t kept(int64_t index) const {
    const auto stretch = static_cast<int64_t>((__int128_t{index + 1} * held_count - 1) / kept_count);
    return index + stretch + (index + stretch >= held(stretch) ? 1 : 0);
  }
};

}  // namespace

std::string to_string(const Origin& origin) {
  return strf("{} {}{}{}", origin.kind, origin.name, origin.kind == "sample" ? " (counting from 0)" : "",
              origin.path.empty() ? "" : " of " + origin.path);
}

Locate counted_in(const std::string& path) {
  return [path](int64_t sample) { return Origin{"sample", std::to_string(sample), path}; };
}

Samples::Samples(Type type, Read read, Locate locate, bool is_decoded)
    : type_(std::move(type)), read_(std::move(read)), locate_(std::move(locate)), is_decoded_(is_decoded) {}

Samples::Samples(const StoredArray& array, Locate locate)
    : type_(array.type()), locate_(std::move(locate)), stored_(array) {
  read_ = [array, size = sample_size()](std::span<const int64_t> samples, int64_t, DType dtype, std::byte* out) {
    for (int64_t first = 0, end = 1; first < std::ssize(samples); first = end++) {
      while (end < std::ssize(samples) && samples[end] == samples[end - 1] + 1) ++end;
      array.read(samples[first] * size, (end - first) * size, dtype, out + first * size * size_of(dtype));
    }
  };
}

void Samples::read(std::span<const int64_t> samples, int64_t epoch, DType dtype, void* destination) const {
  read_(samples, epoch, dtype, static_cast<std::byte*>(destination));
}

void Samples::scan(const std::function<bool(int64_t, std::span<const double>)>& visit) const {
  if (size() == 0) return;
  const int64_t block = std::max<int64_t>(1, (1 << 14) / sample_size());
  std::vector<double> elements;
  for (int64_t first = 0; first < count(); first += block) {
    const Ints samples = iota(first, std::min(count(), first + block));
    elements.resize(samples.size() * sample_size());
    read(samples, kPlain, DType::kF64, elements.data());
    if (!visit(first, elements)) return;
  }
}

Tensor Samples::tensor(DType dtype) const {
  Tensor whole(dtype, shape());
  if (size() > 0) read(iota(0, count()), kPlain, dtype, whole.data());
  return whole;
}

Samples Samples::reshaped(Shape shape) const { return {{dtype(), std::move(shape)}, read_, locate_, is_decoded_}; }

Samples Samples::along(int64_t axis) const {
  if (axis == 0) return *this;
  const int64_t runs = element_count(shape(), 0, axis);
  const int64_t length = shape()[axis];
  const int64_t run = element_count(shape(), axis + 1, type_.rank());
  const auto read = [=, array = stored_ ? *stored_ : StoredArray(tensor(dtype()))](
                        std::span<const int64_t> samples, int64_t /*epoch*/, DType dtype, std::byte* out) {
    for (const int64_t sample : samples) {
      for (int64_t i = 0; i < runs; ++i, out += run * size_of(dtype))
        array.read((i * length + sample) * run, run, dtype, out);
    }
  };
  return {
      {dtype(), chain(Shape{length}, without(shape(), {axis}))}, read, counted_in(size() > 0 ? origin(0).path : "")};
}

Samples Samples::subset(int64_t count, const std::function<int64_t(int64_t)>& pick, bool is_plain) const {
  const auto read = [whole = *this, pick, is_plain](std::span<const int64_t> samples, int64_t epoch, DType dtype,
                                                    std::byte* out) {
    std::array<int64_t, 256> picked;
    for (size_t first = 0; first < samples.size(); first += picked.size()) {
      const size_t part = std::min(picked.size(), samples.size() - first);
      std::ranges::transform(samples.subspan(first, part), picked.begin(), std::cref(pick));
      whole.read({picked.data(), part}, is_plain ? kPlain : epoch, dtype,
                 out + first * whole.sample_size() * size_of(dtype));
    }
  };
  Type type = type_;
  type.shape[0] = count;
  return {type, read, [locate = locate_, pick](int64_t sample) { return locate(pick(sample)); }, is_decoded_};
}

Samples Samples::renumbered(const std::function<int64_t(double)>& number) const {
  Spool spool(DType::kI64);
  scan([&](int64_t /*first*/, std::span<const double> elements) {
    Ints numbers(elements.size());
    std::ranges::transform(elements, numbers.begin(), std::cref(number));
    spool.append(DType::kI64, numbers.data(), std::ssize(numbers));
    return true;
  });
  return {spool.finish(shape()), locate_};
}

std::pair<Samples, Samples> split(const Samples& samples, double fraction, std::uint64_t seed) {
  const int64_t count = samples.count();
  const auto held = std::clamp<int64_t>(std::llround(fraction * static_cast<double>(count)), 1, count - 1);
  const Stretches stretches = {count - held, held, random_bits(seed, kSplitStream)};
  return {samples.subset(count - held, std::bind_front(&Stretches::kept, stretches), false),
          samples.subset(held, std::bind_front(&Stretches::held, stretches), true)};
}

}  // namespace gradloom::data
