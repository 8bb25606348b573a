#include "inspect/clock.h"

#include <chrono>

#include "backends/cpu/kernels/ceilings.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/lower/backend.h"
#include "base/os/system.h"
#include "ops/flops.h"
#include "ops/matmul.h"

namespace gradloom {
namespace {

// Between ranks on one host.
constexpr double kPassesToExchange = 6;
constexpr double kLatencySeconds = 2e-5;
constexpr double kLaunchSeconds = 2e-6;

// Of a product that stays in the caches. A virtual machine's cores can take a second to reach the speed that they
// keep through a run, so it goes by the fastest tenth.
double measure_product_flops() {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds kDuration(2);
  const Type rows = {DType::kF32, {int64_t{512} * cpu::thread_count(), 512}};
  Tensor x = zeros(rows);
  Tensor w = zeros({DType::kF32, {512, 512}});
  Tensor y = zeros(rows);
  Builder builder;
  const Values inputs = builder.inputs({rows, type_of(w)});
  const Graph graph = builder.finish({matmul(inputs[0], inputs[1])});
  Task task = make_plan(graph, {}, cpu::backend()).task;
  const std::shared_ptr<void> arena = allocate(task.arena_bytes());
  std::vector<Seconds> times;
  for (Seconds total(0); total < kDuration; total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    task.run(std::array<void*, 2>{x.data(), w.data()}, std::array<void*, 1>{y.data()}, arena.get());
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  return count_flops(graph) / times[times.size() / 10].count();
}

}  // namespace

Clock::Clock(int ranks, int threads, std::optional<double> link_speed) {
  const int busy = std::min(os::available_cores(), ranks * threads);
  const cpu::ThreadScope scope(busy);
  bytes_ = cpu::measure_peak_bytes() * threads / busy;
  flops_ = measure_product_flops() * threads / busy;
  link_ = link_speed.value_or(bytes_ / kPassesToExchange);
}

double Clock::operator()(const Cost& cost) const {
  return cost.flops / flops_ + cost.traffic / bytes_ + cost.kernels * kLaunchSeconds + to_send(cost.sent_bytes) +
         cost.exchanges * kLatencySeconds;
}

}  // namespace gradloom
