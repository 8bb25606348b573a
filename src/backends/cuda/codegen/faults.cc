#include "backends/cuda/codegen/faults.h"

namespace gradloom::cuda {
namespace {

constexpr size_t kNotesPerPage = 256;

}  // namespace

Array Faults::for_indices(const std::string& source, int64_t length) {
  return site(source, "index", strf("0 to {}, or a negative one down to {}", length - 1, -length));
}

Array Faults::for_labels(const std::string& source, int64_t classes, int64_t ignore_index) {
  return site(source, "label", strf("0 to {}, or {} to ignore", classes - 1, ignore_index));
}

Array Faults::site(const std::string& source, const char* noun, const std::string& expected) {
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
  return {{DType::kI64, {2}}, Array::Space::kFixed, 0, found->note};
}

void Faults::raise() {
  const std::scoped_lock lock(mutex_);
  std::string message;
  for (const auto& [before, after, note] : sites_) {
    if (note->is_set == 0) continue;
    if (message.empty()) message = strf("{}{}{}", before, note->value, after);
    *note = {};
  }
  check(message.empty(), "{}", message);
}

}  // namespace gradloom::cuda
