// One rank of a run, and its ways to the others. A run that is not parallel has one rank.
#pragma once

#include "backends/cuda/driver.h"
#include "gradloom/parallel.h"
#include "runtime/lane.h"
#include "shard/layout.h"

namespace gradloom {

class Rank {
 public:
  // All the ranks make theirs together. Under MPI each is the first in its process.
  Rank(Communicator& world, const Parallel& options, bool is_first_in_process);

  const Position& position() const { return position_; }
  bool is_first() const { return world_.member() == 0; }
  bool is_first_in_process() const { return is_first_in_process_; }
  bool is_alone() const { return world_.members() == 1; }
  // Among the ranks on this host.
  int place_on_host() const { return place_on_host_; }
  // Its share of the cores that it may use.
  int cores() const { return cores_; }

  void use_gpu(std::shared_ptr<cuda::Driver> driver) { driver_ = std::move(driver); }
  // Makes the groups below. The ranks must be known to agree on the layout.
  void connect();
  // For a rank that is handling a failure. Afterwards no thread of its own touches its arena.
  void abandon();

  // These two are for the host's memory. A group is the ranks in line with this one, along an axis of the mesh.
  Communicator& world() { return world_; }
  Communicator& group(MeshAxis axis) { return *groups_[axis]; }
  // For the back end's memory. The second is the data group again, for sums that overlap other work: on the host they
  // run in the lane, and a device queues them on its exchange lane.
  Communicator& kernel_group(MeshAxis axis) { return kernel_groups_[axis] ? *kernel_groups_[axis] : group(axis); }
  Communicator& lane_group() { return *lane_group_; }
  Lane& lane() { return *lane_; }

  // Every rank gets the first's.
  void broadcast(std::string& text);
  void broadcast(Ints& numbers);
  // Returns once every rank has called it.
  void meet();
  // The same for the ranks of its own stage, once they are connected.
  void meet_stage();
  // Each flag is then set if it was on any rank. It allocates nothing.
  void join_flags(std::span<std::int32_t> flags);

  // By stage: the slots that a pipeline's firing is to send from and receive into.
  std::vector<std::byte*> outboxes;
  std::vector<std::byte*> inboxes;

 private:
  Communicator& world_;
  Position position_;
  double timeout_;
  bool is_first_in_process_;
  int place_on_host_ = 0;
  int cores_ = 1;
  std::shared_ptr<cuda::Driver> driver_;
  std::array<std::unique_ptr<Communicator>, 3> groups_;
  std::array<std::unique_ptr<Communicator>, 3> kernel_groups_;
  std::unique_ptr<Communicator> lane_group_;
  std::unique_ptr<Lane> lane_;
};

// Runs `work` for each rank that this process has: one of MPI's under a launcher, and otherwise all, as threads. Fails
// with a UsageError if the layout does not fit those.
void run_ranks(const Parallel& options, const std::function<void(Rank&)>& work);

// Fails with a UsageError if this process is one of several tasks, since it is about to train without the others.
// `remedy` is for where MPI could have joined them.
void check_is_only_task(const std::string& remedy);

}  // namespace gradloom
