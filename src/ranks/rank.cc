#include "ranks/rank.h"

#include "backends/cpu/kernels/parallel.h"
#include "base/os/module.h"
#include "base/os/system.h"
#include "comm/mpi_module.h"
#include "comm/threads.h"
#include "ranks/arrangement.h"

namespace gradloom {
namespace {

constexpr int kMaxThreadRanks = 256;

// Ranks whose seats are equal compete for the same cores.
struct Seat {
  std::array<char, 256> host = {};
  int64_t first_core = 0;

  bool operator==(const Seat&) const = default;
};

Seat own_seat() {
  Seat seat;
  os::host_name().copy(seat.host.data(), seat.host.size() - 1);
  seat.first_core = os::first_core();
  return seat;
}

const MpiModule& mpi_module() {
  return *static_cast<const MpiModule*>(
      load_module("mpi", kMpiSymbol, "ranks under a launcher need the MPI module",
                  "install it and MPICH, or leave out the launcher to run the ranks as threads"));
}

template <class List>
void broadcast_list(Communicator& world, List& list) {
  size_t size = list.size();
  world.broadcast(0, &size, sizeof size);
  list.resize(size);
  world.broadcast(0, list.data(), static_cast<int64_t>(size * sizeof(list[0])));
}

}  // namespace

Rank::Rank(Communicator& world, const Parallel& options, bool is_first_in_process)
    : outboxes(options.pipeline),
      inboxes(options.pipeline),
      world_(world),
      position_(Position::of(mesh_of(options), world.member())),
      timeout_(options.timeout),
      is_first_in_process_(is_first_in_process) {
  const Seat own = own_seat();
  std::vector<Seat> seats(world.members(), own);
  const Segmented array = {seats.data(), DType::kU8, world.members(), sizeof(Seat)};
  world.all_gather({&array, 1});
  place_on_host_ = static_cast<int>(std::ranges::count(sublist(seats, 0, world.member()), own.host, &Seat::host));
  cores_ = std::max(1, os::available_cores() / static_cast<int>(std::ranges::count(seats, own)));
}

void Rank::connect() {
  const auto split = [&](MeshAxis axis) {
    Position first = position_;
    first.index[axis] = 0;
    return world_.split(first.rank());
  };
  for (const MeshAxis axis : {kDataAxis, kTensorAxis, kStageAxis}) {
    groups_[axis] = split(axis);
    if (driver_ && position_.mesh[axis] > 1)
      kernel_groups_[axis] = driver_->connect(group(axis), {Device::Lane::kCompute, axis == kStageAxis, timeout_});
  }
  if (position_.mesh[kDataAxis] == 1) return;
  lane_group_ =
      driver_ ? driver_->connect(group(kDataAxis), {Device::Lane::kExchange, false, timeout_}) : split(kDataAxis);
  if (!driver_) lane_ = std::make_unique<Lane>();
}

void Rank::abandon() {
  world_.abandon();
  for (Communicator* group :
       {kernel_groups_[0].get(), kernel_groups_[1].get(), kernel_groups_[2].get(), lane_group_.get()}) {
    if (group != nullptr) group->abandon();
  }
  if (lane_) lane_->wait();
}

void Rank::broadcast(std::string& text) { broadcast_list(world_, text); }
void Rank::broadcast(Ints& numbers) { broadcast_list(world_, numbers); }

void Rank::meet() {
  std::int32_t flag = 0;
  join_flags({&flag, 1});
}

void Rank::meet_stage() {
  std::int32_t flag = 0;
  const Segmented array = {&flag, DType::kI32, 1};
  for (const MeshAxis axis : kSplitAxes) {
    if (position_.mesh[axis] > 1) group(axis).all_reduce({&array, 1});
  }
}

void Rank::join_flags(std::span<std::int32_t> flags) {
  const Segmented array = {flags.data(), DType::kI32, std::ssize(flags)};
  if (!is_alone()) world_.all_reduce({&array, 1});
}

void run_ranks(const Parallel& options, const std::function<void(Rank&)>& work) {
  const int ranks = count_ranks(mesh_of(options));
  const std::optional<Process> process = ranks > 1 ? launched_process() : std::nullopt;
  const auto run = [&](Communicator& world) {
    Rank rank(world, options, process || world.member() == 0);
    work(rank);
  };
  if (!process) {
    check_is_only_task("set `parallel` to a layout of as many ranks");
    require(ranks <= kMaxThreadRanks, "the layout has {} ranks, and at most {} can be threads; start it with mpirun",
            ranks, kMaxThreadRanks);
    return run_as_threads(ranks, options.timeout, run);
  }
  require(process->count == ranks,
          "the layout data={},tensor={},pipeline={} needs {} ranks, but the launcher started {}; change one of them",
          options.data, options.tensor, options.pipeline, ranks, process->count);
  mpi_module().run(ranks, options.timeout, run);
}

bool withdraw_process() {
  return launched_process().value_or(Process()).count > 1 && mpi_module().withdraw(Parallel().timeout);
}

}  // namespace gradloom
