#include "backends/cuda/tuner.h"

#include <chrono>

namespace gradloom::cuda {
namespace {

constexpr int kMostChoices = 8;
constexpr int kTimedRuns = 10;
// A later kernel must gain this much, so that noise seldom decides.
constexpr double kLeastGain = 1.03;

}  // namespace

std::optional<LibraryCall> Tuner::choose(const Product& product, const ArrayList& arrays) {
  const Product& p = product;
  const std::string call = strf("product {} {} {} {} {}", p.transpose_a, p.transpose_b, static_cast<int>(p.addend),
                                static_cast<int>(p.epilogue), p.allows_tf32);
  return choose(call, arrays, [&](int choice) { return driver_.prepare(product, choice); });
}

std::optional<LibraryCall> Tuner::choose(const Convolution& convolution, const ArrayList& arrays) {
  const Window& w = convolution.window;
  const std::string call =
      strf("convolution {} {} {}", static_cast<int>(convolution.pass),
           to_string(chain(w.strides, w.dilations, w.pads_begin, w.pads_end)), convolution.allows_tf32);
  return choose(call, arrays, [&](int choice) { return driver_.prepare(convolution, choice); });
}

std::optional<LibraryCall> Tuner::choose(const std::string& call, const ArrayList& arrays, const Prepare& prepare) {
  const std::string key = strf("{}: {} on {}", driver_.name(), call, join(Types(arrays.begin(), arrays.end())));
  if (times_kernels_ && !choices_.contains(key)) choices_[key] = find_fastest(arrays, prepare);
  const int choice = choices_.contains(key) ? choices_[key] : 0;
  const std::optional<LibraryCall> chosen = prepare(choice);
  return chosen || choice == 0 ? chosen : prepare(0);
}

int Tuner::find_fastest(const ArrayList& arrays, const Prepare& prepare) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::shared_ptr<void>> memory;
  std::vector<void*> pointers;
  for (const Array& array : arrays) {
    pointers.push_back(memory.emplace_back(driver_.allocate(array.bytes(), Device::Memory::kPrivate)).get());
  }
  pointers.emplace_back();
  int fastest = 0;
  Clock::duration least = {};
  for (int choice = 0; choice < kMostChoices; ++choice) {
    const std::optional<LibraryCall> library = prepare(choice);
    if (!library) break;
    const std::shared_ptr<void> scratch = driver_.allocate(library->scratch_bytes, Device::Memory::kPrivate);
    pointers.back() = scratch.get();
    const auto time = [&](int runs) {
      const Clock::time_point start = Clock::now();
      for (int run = 0; run < runs; ++run) library->call(pointers);
      driver_.finish(Device::Lane::kCompute);
      return Clock::now() - start;
    };
    time(1);  // the first loads the kernel
    if (const Clock::duration taken = time(kTimedRuns); choice == 0 || taken * kLeastGain < least) {
      fastest = choice;
      least = taken;
    }
  }
  return fastest;
}

}  // namespace gradloom::cuda
