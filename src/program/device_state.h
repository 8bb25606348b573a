// The state on an accelerator. The host has all of it too, and each side is brought up to date only when it is read.
#pragma once

#include "runtime/device.h"
#include "training/state.h"

namespace gradloom {

class DeviceState {
 public:
  struct Entry;
  // A tensor on the device: as the host has it, or rounded to 16 bits.
  struct Copy {
    Entry* entry = nullptr;
    DType dtype = DType::kF32;
    std::shared_ptr<void> memory;
    bool is_stale = true;
  };
  struct Entry {
    StateKey key;
    std::map<DType, Copy> copies;
    const Copy* newer = nullptr;  // than the host's
  };

  DeviceState(Device& device, State& host) : device_(device), host_(host) {}

  // It has no memory until its address is asked for.
  Copy& copy_of(const StateKey& key, DType dtype);
  void* address_of(Copy& copy);
  std::vector<DType> rounded_types(const StateKey& key) const;
  int64_t rounded_bytes() const;

  // Before and after a program is queued. It writes a rounded copy only along with the tensor itself.
  void prepare_to_read(const std::vector<Copy*>& copies);
  void note_written(const std::vector<Copy*>& copies);
  // The first brings the host's tensor up to date, and the second is for when the host changes it.
  void download(const StateKey& key);
  void note_changed(const StateKey& key);

 private:
  Device& device_;
  State& host_;
  std::map<StateKey, Entry> entries_;
};

}  // namespace gradloom
