// A scan whose iterations are independent. Each runs on one thread from end to end, so that what passes between its
// kernels stays in that core's cache, and the threads meet only once.
#include <climits>
#include <cstring>
#include <exception>
#include <mutex>

#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/cpu/lower/backend.h"
#include "backends/cpu/lower/lowering.h"
#include "ops/views.h"
#include "plan/plan.h"

namespace gradloom::cpu {
namespace {

// A job is some consecutive iterations with sums of their own, so no sum depends on which thread does what.
constexpr int64_t kBandJobsPerThread = 4;

// Whether a band is done with the rows of an input by the time that it writes those of an output.
class BandLifetimes {
 public:
  BandLifetimes(const Graph& band, const Plan& plan) : band_(band), plan_(plan), views_(find_views(band)) {
    last_read_.resize(band.values.size(), -1);
    for (int step = 0; step < std::ssize(plan.kernels); ++step) {
      for (const ValueId operand : node_at(step).operands) last_read_[views_[operand].root] = step;
    }
    for (const ValueId output : band.outputs) last_read_[views_[output].root] = INT_MAX;
  }

  bool can_overwrite(int output, int input) const {
    const ValueId result = views_[band_.outputs[output]].root, operand = band_.inputs[input];
    const int step = plan_.writers[output];
    if (band_.type(result).bytes() != band_.type(operand).bytes() || step >= std::ssize(plan_.kernels)) return false;
    if (last_read_[operand] != step) return last_read_[operand] < step;
    const Node& node = node_at(step);
    const std::vector<InPlace> allowed = backend().prepare(plan_.kernels[step]).in_place;
    const auto written = static_cast<int>(std::ranges::find(node.results, result) - node.results.begin());
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      const bool reads_it = views_[node.operands[i]].root == operand;
      const bool is_whole = band_.type(node.operands[i]).bytes() == band_.type(operand).bytes();
      if (reads_it && (!is_whole || std::ranges::count(allowed, InPlace{written, i}) == 0)) return false;
    }
    return true;
  }

 private:
  const Node& node_at(int step) const { return band_.nodes[plan_.kernels[step].node]; }

  const Graph& band_;
  const Plan& plan_;
  std::vector<View> views_;
  std::vector<int> last_read_;
};

class BandRunner {
 public:
  explicit BandRunner(const KernelSpec& spec)
      : layout_(ScanLayout::of(spec.attributes)),
        jobs_(std::min(layout_.length, kBandJobsPerThread * thread_count())),
        inputs_(spec.regions[0]->types(spec.regions[0]->inputs)),
        outputs_(spec.regions[0]->types(spec.regions[0]->outputs)) {
    StateUpdates sums;
    for (int i = 0; i < layout_.carried; ++i) {
      sums.push_back({i, i});
      sum_offsets_.push_back(sum_offsets_.back() + round_up(inputs_[i].bytes(), kAlignment));
    }
    const int threads = thread_count();
    const ThreadScope alone(1);
    const Plan plan = make_plan(*spec.regions[0], sums, backend());
    for (const PlannedKernel& kernel : plan.kernels) slow_path_ = std::max(slow_path_, kernel.slow_path);
    const BandLifetimes lifetimes(*spec.regions[0], plan);
    const auto first = static_cast<int>(layout_.carried);
    for (int output = first; output < std::ssize(outputs_); ++output) {
      for (int input = first; input < first + layout_.scanned; ++input) {
        if (lifetimes.can_overwrite(output, input)) in_place_.push_back({output, input});
      }
    }
    arena_bytes_ = round_up(plan.task.arena_bytes(), kAlignment);
    lanes_.assign(threads, {plan.task, std::vector<void*>(inputs_.size()), std::vector<void*>(outputs_.size())});
  }

  const std::string& slow_path() const { return slow_path_; }
  const std::vector<InPlace>& in_place() const { return in_place_; }
  // Each thread's arena, and then each job's sums.
  int64_t scratch_bytes() const { return std::ssize(lanes_) * arena_bytes_ + jobs_ * sum_offsets_.back(); }

  void run(const Buffers& b) {
    std::mutex mutex;
    std::exception_ptr failure;
    int64_t first_failed = jobs_;
    parallel_jobs(static_cast<int>(lanes_.size()), jobs_, [&](int64_t job, int64_t /*previous*/, int thread) {
      try {
        run_job(b, job, thread);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (job < first_failed) failure = std::current_exception();
        first_failed = std::min(first_failed, job);
      }
    });
    if (failure) std::rethrow_exception(failure);
    for (int64_t i = 0; i < layout_.carried; ++i) {
      const ScalarLoop add = vector_loop(ScalarOp::kAdd, inputs_[i].dtype, inputs_[i].dtype);
      for (int64_t job = 0; job < jobs_; ++job) {
        add(b.results[i], job == 0 ? b.operands[i] : b.results[i], sum(b, job, i), nullptr, inputs_[i].size());
      }
    }
  }

 private:
  struct Lane {
    Task task;
    std::vector<void*> inputs, outputs;
  };

  std::byte* sum(const Buffers& b, int64_t job, int64_t index) const {
    return static_cast<std::byte*>(b.scratch) + std::ssize(lanes_) * arena_bytes_ + job * sum_offsets_.back() +
           sum_offsets_[index];
  }

  void run_job(const Buffers& b, int64_t job, int thread) {
    const ThreadScope alone(1);
    auto& [task, inputs, outputs] = lanes_[thread];
    std::ranges::copy(b.operands, inputs.begin());
    for (int64_t i = 0; i < layout_.carried; ++i) {
      inputs[i] = outputs[i] = std::memset(sum(b, job, i), 0, inputs_[i].bytes());
    }
    const Interval bands = Interval::share(layout_.length, job, jobs_);
    for (int64_t band = bands.begin; band < bands.end; ++band) {
      for (int64_t i = layout_.carried; i < layout_.carried + layout_.scanned; ++i) {
        inputs[i] = static_cast<std::byte*>(b.operands[i]) + band * inputs_[i].bytes();
      }
      for (size_t i = layout_.carried; i < outputs.size(); ++i) {
        outputs[i] = b.out<std::byte>(i) + band * outputs_[i].bytes();
      }
      task.run(inputs, outputs, static_cast<std::byte*>(b.scratch) + thread * arena_bytes_);
    }
  }

  ScanLayout layout_;
  int64_t jobs_;
  Types inputs_, outputs_;  // of the region
  Ints sum_offsets_ = {0};
  int64_t arena_bytes_ = 0;
  std::string slow_path_;
  std::vector<InPlace> in_place_;
  std::vector<Lane> lanes_;  // one for each thread
};

}  // namespace

PreparedKernel lower_bands(const KernelSpec& n) {
  const auto runner = std::make_shared<BandRunner>(n);
  return {.kernel = [runner](const Buffers& b) { runner->run(b); },
          .scratch_bytes = runner->scratch_bytes(),
          .in_place = runner->in_place(),
          .slow_path = runner->slow_path()};
}

}  // namespace gradloom::cpu
