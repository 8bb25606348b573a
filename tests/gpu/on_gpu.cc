#include "gpu/on_gpu.h"

namespace gradloom::test {

std::optional<std::string> missing_gpu() {
  try {
    cuda::count_devices();
    return std::nullopt;
  } catch (const Error& error) {
    std::string message = error.what();
    if (message.find("NVIDIA driver") == std::string::npos) throw;
    return message;
  }
}

Tensor upload(Device& device, const Tensor& tensor, int64_t offset) {
  const int64_t gap = offset * size_of(tensor.dtype());
  const std::shared_ptr<void> memory = device.allocate(gap + tensor.bytes(), Device::Memory::kPrivate);
  Tensor there(tensor.dtype(), tensor.shape(), {memory, static_cast<std::byte*>(memory.get()) + gap});
  device.copy(Device::Lane::kCompute, there.data(), tensor.data(), tensor.bytes());
  device.finish(Device::Lane::kCompute);
  return there;
}

Tensor download(Device& device, const Tensor& tensor) {
  Tensor here = uninitialized(type_of(tensor));
  device.copy(Device::Lane::kCompute, here.data(), tensor.data(), tensor.bytes());
  return here;
}

Tensor poisoned_on(Device& device, const Type& type, int64_t offset) {
  Tensor poison = uninitialized(type);
  std::fill_n(poison.data(), poison.bytes(), std::byte{0xff});
  return upload(device, poison, offset);
}

}  // namespace gradloom::test
