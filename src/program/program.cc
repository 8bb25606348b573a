#include "program/program.h"

namespace gradloom {
namespace {

// A model that is specialised on its data could otherwise gain a variant with every batch.
constexpr size_t kMaxVariants = 32;

}  // namespace

const std::shared_ptr<Executable>& Program::prepare(const Batch& batch, bool is_phased) {
  const auto found = std::ranges::find_if(variants_, [&](const auto& variant) { return variant->suits(batch); });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
  } else {
    if (variants_.size() == kMaxVariants) variants_.pop_back();
    variants_.push_front(std::make_shared<Executable>(workspace_, batch, build_, is_phased));
  }
  return variants_.front();
}

const Executable& Program::start(const Batch& batch) {
  Executable& executable = *prepare(batch);
  executable.start(batch);
  return executable;
}

}  // namespace gradloom
