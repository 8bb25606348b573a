#include "backends/cuda/codegen/sequence.h"

namespace gradloom::cuda {
namespace {

// A kernel's parameters may take 32,764 bytes.
constexpr size_t kMaxArguments = 4095;

void* address_of(const Array& array, const Buffers& buffers) {
  switch (array.space) {
    case Array::Space::kOperand: return buffers.operands[array.index];
    case Array::Space::kResult: return buffers.results[array.index];
    case Array::Space::kScratch: return static_cast<std::byte*>(buffers.scratch) + array.index;
    case Array::Space::kFixed: break;
  }
  return array.address;
}

}  // namespace

Array Sequence::scratch(const Type& type) {
  const int64_t offset = scratch_bytes_;
  scratch_bytes_ += round_up(type.bytes(), kAlignment);
  return {type, Array::Space::kScratch, offset};
}

void Sequence::add(Call call, ArrayList arguments) {
  check(arguments.size() <= kMaxArguments, "a CUDA kernel cannot take {} arrays: the limit is {}", arguments.size(),
        kMaxArguments);
  steps_.push_back({std::move(call), std::move(arguments)});
}

void Sequence::add(const LibraryCall& library, ArrayList arguments) {
  arguments.push_back(scratch({DType::kU8, {library.scratch_bytes}}));
  add(library.call, std::move(arguments));
}

void Sequence::add_copy(const Array& destination, const Array& source) {
  const Call copy = [&driver = driver_, bytes = source.bytes()](std::span<void* const> pointers) {
    if (pointers[0] != pointers[1]) driver.copy(Device::Lane::kCompute, pointers[0], pointers[1], bytes);
  };
  add(copy, {destination, source});
}

PreparedKernel Sequence::finish(std::vector<InPlace> in_place, std::string slow_path) {
  const int64_t launches = std::ssize(steps_);
  Kernel kernel = [steps = std::move(steps_)](const Buffers& buffers) {
    std::array<void*, kMaxArguments> pointers;
    for (const auto& [call, arguments] : steps) {
      for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = address_of(arguments[i], buffers);
      call(std::span(pointers).first(arguments.size()));
    }
  };
  return {std::move(kernel), scratch_bytes_, std::move(in_place), std::move(slow_path), launches};
}

}  // namespace gradloom::cuda
