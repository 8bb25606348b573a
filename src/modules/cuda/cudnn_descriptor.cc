#include "cudnn_descriptor.h"

#include <array>

namespace gradloom::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> objects_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> objects;
  for (const Descriptor& descriptor : descriptors) objects.push_back(descriptor.get());
  return objects;
}

}  // namespace

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason = {};
  cudnnGetLastErrorString(reason.data(), reason.size());
  fail("cuDNN failed with {}: {}", cudnnGetErrorString(status), reason.data());
}

bool is_supported(cudnnStatus_t status) {
  if (status / 1000 * 1000 == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check_cudnn(status);
  return true;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t object = nullptr;
  check_cudnn(cudnnBackendCreateDescriptor(type, &object));
  shared_->object = {object, cudnnBackendDestroyDescriptor};
  shared_->contents = strf("{}", static_cast<int>(type));
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& parts) {
  check_cudnn(cudnnBackendSetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts),
                                       static_cast<const void*>(objects_of(parts).data())));
  for (const Descriptor& part : parts) {
    shared_->parts.push_back(part);
    shared_->contents += strf(" {}=({})", static_cast<int>(name), part.contents());
  }
  return *this;
}

Descriptor& Descriptor::set_bytes(Name name, Kind kind, int64_t count, std::span<const std::byte> bytes) {
  check_cudnn(cudnnBackendSetAttribute(get(), name, kind, count, bytes.data()));
  shared_->contents += strf(" {}[{}]=", static_cast<int>(name), bytes.size());
  shared_->contents.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return *this;
}

int64_t Descriptor::count_parts(Name name) const {
  int64_t count = 0;
  const cudnnStatus_t status = cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr);
  return is_supported(status) ? count : 0;
}

std::vector<Descriptor> Descriptor::parts(Name name, cudnnBackendDescriptorType_t type, int64_t count) const {
  std::vector<Descriptor> parts;
  for (int64_t i = 0; i < count; ++i) parts.emplace_back(type).shared_->parts.push_back(*this);
  int64_t filled = 0;
  if (count == 0 || !is_supported(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, &filled,
                                                           static_cast<void*>(objects_of(parts).data())))) {
    return {};
  }
  parts.erase(parts.begin() + std::min(filled, count), parts.end());
  return parts;
}

}  // namespace gradloom::cuda
