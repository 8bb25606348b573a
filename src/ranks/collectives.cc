#include "ranks/collectives.h"

#include "ops/collective.h"

namespace gradloom {
namespace {

MeshAxis mesh_axis_of(const KernelSpec& spec) { return static_cast<MeshAxis>(spec.attributes[attr::kMeshAxis]); }
Segmented by_rows(const Type& type) {
  return {nullptr, type.dtype, type.shape[0], element_count(type.shape, 1, type.rank())};
}

// On a device, sums and gathers are queued like any kernel. A message is on no lane, so it first waits for what it
// reads.
class Collectives final : public WrappingBackend {
 public:
  Collectives(std::shared_ptr<const Backend> backend, Rank* rank)
      : WrappingBackend(*backend),
        owned_(std::move(backend)),
        rank_(rank),
        ready_(device().make_event()),
        summed_(device().make_event()) {}

  PreparedKernel prepare(const KernelSpec& spec) const override {
    if (!is_collective(*spec.op)) return inner().prepare(spec);
    const Types arrays = sublist(spec.is(op::kSend) ? spec.operands : spec.results, 1);
    PreparedKernel prepared = {.in_place = {{0, 0}}, .waits = spec.is(op::kSend) || spec.is(op::kReceive)};
    if (spec.is(op::kAllGather)) {
      prepared.kernel = all_gather(spec, arrays[0]);
    } else if (spec.is(op::kSend) || spec.is(op::kReceive)) {
      prepared.kernel = transfer(spec, arrays[0].bytes());
    } else {
      prepared.kernel = spec.is(op::kSumStart) ? start_sums(spec, arrays) : finish_sums(spec, arrays);
      for (int i = 1; i <= std::ssize(arrays); ++i) prepared.in_place.push_back({i, i});
    }
    return prepared;
  }

 private:
  void move(void* destination, const void* source, int64_t bytes) const {
    if (destination != source && bytes > 0) copy(destination, source, bytes);
  }

  Kernel start_sums(const KernelSpec& spec, const Types& types) const {
    struct Job {
      std::array<std::vector<Segmented>, 2> arrays;  // that all get whole, and that are scattered
      std::function<void()> run;
    };
    const auto job = std::make_shared<Job>();
    const Ints& scatters = spec.attributes[attr::kScatters];
    for (size_t i = 0; i < types.size(); ++i) job->arrays[scatters[i]].push_back(by_rows(types[i]));
    const bool overlaps = spec.attributes[attr::kOverlaps];
    job->run = [this, &arrays = job->arrays, overlaps, axis = mesh_axis_of(spec)] {
      Communicator& group = overlaps ? rank_->lane_group() : rank_->kernel_group(axis);
      if (!arrays[0].empty()) group.all_reduce(arrays[0]);
      if (!arrays[1].empty()) group.reduce_scatter(arrays[1]);
    };
    return [this, job, scatters, overlaps](const Buffers& b) {
      std::array<size_t, 2> next = {};
      for (size_t i = 0; i < scatters.size(); ++i) {
        Segmented& array = job->arrays[scatters[i]][next[scatters[i]]++];
        move(array.data = b.results[i + 1], b.operands[i + 1], array.units * array.unit_bytes());
      }
      if (!overlaps) return job->run();
      if (is_host(device())) return rank_->lane().start(job->run);
      ready_->record(Device::Lane::kCompute);
      ready_->hold(Device::Lane::kExchange);
      job->run();
      summed_->record(Device::Lane::kExchange);
    };
  }

  Kernel finish_sums(const KernelSpec& spec, const Types& types) const {
    std::vector<Interval> bytes;
    for (size_t i = 0; i < types.size(); ++i) {
      const int64_t begin = spec.attributes[attr::kBegins][i] * by_rows(types[i]).unit_bytes();
      bytes.push_back({begin, begin + types[i].bytes()});
    }
    return [this, bytes, overlaps = spec.attributes[attr::kOverlaps]](const Buffers& b) {
      if (overlaps) is_host(device()) ? rank_->lane().finish() : summed_->hold(Device::Lane::kCompute);
      for (size_t i = 0; i < bytes.size(); ++i) {
        move(b.results[i + 1], b.in<std::byte>(i + 1) + bytes[i].begin, bytes[i].size());
      }
    };
  }

  Kernel all_gather(const KernelSpec& spec, const Type& whole) const {
    return [this, rows = by_rows(whole), axis = mesh_axis_of(spec)](const Buffers& b) {
      Segmented array = rows;
      array.data = b.results[1];
      const Interval own = rank_->position().share(axis, array.units);
      move(array.at(own.begin), b.operands[1], own.size() * array.unit_bytes());
      rank_->kernel_group(axis).all_gather({&array, 1});
    };
  }

  Kernel transfer(const KernelSpec& spec, int64_t bytes) const {
    const auto stage = static_cast<int>(spec.attributes[attr::kStage]);
    const int64_t offset = spec.attributes[attr::kOffset];
    return [=, this, sends = spec.is(op::kSend)](const Buffers& b) {
      if (offset != kDirect) {
        return sends ? move(rank_->outboxes[stage] + offset, b.operands[1], bytes)
                     : move(b.results[1], rank_->inboxes[stage] + offset, bytes);
      }
      finish();
      Communicator& group = rank_->kernel_group(kStageAxis);
      sends ? group.send(stage, b.operands[1], bytes) : group.receive(stage, b.results[1], bytes);
    };
  }

  std::shared_ptr<const Backend> owned_;
  Rank* rank_;
  std::unique_ptr<Device::Event> ready_, summed_;
};

}  // namespace

std::shared_ptr<const Backend> with_collectives(std::shared_ptr<const Backend> backend, Rank* rank) {
  return std::make_shared<Collectives>(std::move(backend), rank);
}

double count_sent_bytes(const KernelSpec& spec, const Position& position) {
  const auto bytes = [](const Type& type) { return static_cast<double>(type.bytes()); };
  if (spec.is(op::kSend)) return bytes(spec.operands[1]);
  if (!spec.is(op::kSumStart) && !spec.is(op::kAllGather)) return 0;
  double passes = 0;
  for (size_t i = 1; i < spec.results.size(); ++i) {
    const bool is_all_reduce = spec.is(op::kSumStart) && spec.attributes[attr::kScatters][i - 1] == 0;
    passes += bytes(spec.results[i]) * (is_all_reduce ? 2 : 1);
  }
  return passes * (1 - 1.0 / position.mesh[mesh_axis_of(spec)]);
}

}  // namespace gradloom
