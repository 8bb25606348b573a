#include "program/device_state.h"

namespace gradloom {

DeviceState::Copy& DeviceState::copy_of(const StateKey& key, DType dtype) {
  Entry& entry = entries_.try_emplace(key, Entry{key}).first->second;
  return entry.copies.try_emplace(dtype, Copy{&entry, dtype}).first->second;
}

void* DeviceState::address_of(Copy& copy) {
  if (!copy.memory)
    copy.memory = device_.allocate(host_.at(copy.entry->key).size() * size_of(copy.dtype), Device::Memory::kPrivate);
  return copy.memory.get();
}

std::vector<DType> DeviceState::rounded_types(const StateKey& key) const {
  std::vector<DType> types;
  if (!entries_.contains(key)) return types;
  for (const auto& [dtype, copy] : entries_.at(key).copies) {
    if (dtype != host_.at(key).dtype()) types.push_back(dtype);
  }
  return types;
}

int64_t DeviceState::rounded_bytes() const {
  int64_t bytes = 0;
  for (const auto& [key, tensor] : host_) {
    for (const DType dtype : rounded_types(key)) bytes += tensor.size() * size_of(dtype);
  }
  return bytes;
}

void DeviceState::prepare_to_read(const std::vector<Copy*>& copies) {
  for (Copy* copy : copies) {
    if (!copy->is_stale) continue;
    download(copy->entry->key);
    const Tensor value = converted(host_.at(copy->entry->key), copy->dtype);
    device_.copy(Device::Lane::kCompute, address_of(*copy), value.data(), type_of(value).bytes());
    copy->is_stale = false;
  }
}

void DeviceState::note_written(const std::vector<Copy*>& copies) {
  for (const Copy* copy : copies) {
    for (auto& [dtype, other] : copy->entry->copies) other.is_stale = true;
  }
  for (Copy* copy : copies) {
    copy->is_stale = false;
    if (copy->dtype == host_.at(copy->entry->key).dtype()) copy->entry->newer = copy;
  }
}

void DeviceState::download(const StateKey& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.newer == nullptr) return;
  Tensor& tensor = host_.at(key);
  device_.copy(Device::Lane::kCompute, tensor.data(), found->second.newer->memory.get(), type_of(tensor).bytes());
  found->second.newer = nullptr;
}

void DeviceState::note_changed(const StateKey& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  found->second.newer = nullptr;
  for (auto& [dtype, copy] : found->second.copies) copy.is_stale = true;
}

}  // namespace gradloom
