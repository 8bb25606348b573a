// Starting and ending MPI.
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "comm/mpi_module.h"
#include "gradloom/api.h"
#include "group.h"

namespace gradloom::mpi {
namespace {

// MPI cannot be ended while a failure has left requests open, or other ranks waiting.
std::atomic<bool> is_sound = true;
std::atomic<bool> has_joined = false;

// The calls that start MPI wait for every rank, and cannot be given up. If they are late, the process can only end.
std::jthread end_process_after(double seconds) {
  return std::jthread([seconds](const std::stop_token& is_in_time) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, is_in_time, std::chrono::duration<double>(seconds),
                                           [] { return false; });
    if (is_in_time.stop_requested()) return;
    std::fputs(strf("error: some rank has not started training after {} seconds. If loading can take that long, raise "
                    "--timeout\n",
                    seconds)
                   .c_str(),
               stderr);
    std::_Exit(1);
  });
}

void start() {
  int is_started = 0;
  int level = 0;
  check_call(MPI_Initialized(&is_started));
  if (is_started == 0) {
    check_call(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
    std::atexit([] {
      if (is_sound) MPI_Finalize();
    });
  }
  check_call(MPI_Query_thread(&level));
  check(level == MPI_THREAD_MULTIPLE, "MPI must be started with MPI_THREAD_MULTIPLE");
}

MPI_Comm copy_of_world() {
  MPI_Comm copy = MPI_COMM_NULL;
  check_call(MPI_Comm_dup(MPI_COMM_WORLD, &copy));
  check_call(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN));
  return copy;
}

// Runs `work` unless some ranks have withdrawn, and returns those.
Ints join_ranks(double timeout_seconds, const std::function<void(Communicator& world)>& work) {
  check(is_sound.exchange(false),
        "an earlier run over MPI has failed or not ended, so this process cannot start another");
  has_joined = true;
  std::jthread deadline = end_process_after(timeout_seconds);
  start();
  MPI_Comm roll = copy_of_world();
  Watch watch(roll, timeout_seconds);
  const std::unique_ptr<Communicator> world = make_group(copy_of_world(), watch);
  deadline = {};
  Ints withdrawn(world->members(), work ? -1 : world->member());
  const Segmented array = {withdrawn.data(), DType::kI64, world->members()};
  world->all_gather({&array, 1});
  std::erase(withdrawn, -1);
  if (withdrawn.empty()) work(*world);
  MPI_Comm_free(&roll);
  is_sound = true;
  return withdrawn;
}

void run(int ranks, double timeout_seconds, const std::function<void(Communicator& world)>& work) {
  const Ints withdrawn = join_ranks(timeout_seconds, [&](Communicator& world) {
    check(world.members() == ranks,
          "the launcher started {} processes, but MPI has joined {}; use the launcher of the MPI that gradloom was "
          "built with",
          ranks, world.members());
    work(world);
  });
  if (!withdrawn.empty()) throw Cancelled(strf("rank {} has failed before training began", withdrawn[0]));
}

bool withdraw(double timeout_seconds) { return !has_joined && contains(join_ranks(timeout_seconds, nullptr), 0); }

}  // namespace
}  // namespace gradloom::mpi

extern "C" GRADLOOM_API const gradloom::MpiModule gradloom_mpi_1;
const gradloom::MpiModule gradloom_mpi_1 = {gradloom::mpi::run, gradloom::mpi::withdraw};
