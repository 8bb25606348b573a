#include "backends/cuda/codegen/faults.h"

#include <atomic>

namespace gradloom::cuda {
namespace {

constexpr size_t kNotesPerPage = 256;

}  // namespace

Faults::Faults(Device& device)
    : device_(device), failed_(device.allocate(sizeof(std::int32_t), Device::Memory::kPrivate)) {
  clear_flag();
}

void Faults::clear_flag() {
  const std::int32_t zero = 0;
  device_.copy(Device::Lane::kCompute, failed_.get(), &zero, sizeof zero);
}

std::vector<Parameter> Faults::for_indices(const std::string& source, int64_t length) {
  return site(source, "index", strf("0 to {}, or a negative one down to {}", length - 1, -length));
}

std::vector<Parameter> Faults::for_labels(const std::string& source, int64_t classes, int64_t ignore_index) {
  return site(source, "label", strf("0 to {}, or {} to ignore", classes - 1, ignore_index));
}

std::vector<Parameter> Faults::site(const std::string& source, const char* noun, const std::string& expected) {
  const std::string before = strf("{}the {} ", source.empty() ? "" : strf("node '{}': ", source), noun);
  const std::string after = " is out of range: expected " + expected;
  const std::scoped_lock lock(mutex_);
  // A node is prepared again for each shape and each plan.
  auto found =
      std::ranges::find_if(sites_, [&](const Site& old) { return old.before == before && old.after == after; });
  if (found == sites_.end()) {
    const size_t slot = sites_.size() % kNotesPerPage;
    if (slot == 0) pages_.push_back(device_.allocate(kNotesPerPage * sizeof(Note), Device::Memory::kPinned));
    Note* note = static_cast<Note*>(pages_.back().get()) + slot;
    *note = {};
    found = sites_.insert(found, {before, after, note});
  }
  return {{"fault", {{DType::kI64, {2}}, Array::Space::kFixed, 0, found->note}}, {"failed", failed()}};
}

bool Faults::has_any() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(sites_, [](const Site& site) { return std::atomic_ref(site.note->is_set).load() != 0; });
}

void Faults::raise() {
  const std::scoped_lock lock(mutex_);
  std::string message;
  for (const auto& [before, after, note] : sites_) {
    if (note->is_set == 0) continue;
    if (message.empty()) message = strf("{}{}{}", before, note->value, after);
    *note = {};
  }
  if (message.empty()) return;
  clear_flag();
  throw Error(message);
}

}  // namespace gradloom::cuda
