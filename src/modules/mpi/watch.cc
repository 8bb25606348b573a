#include "watch.h"

#include <array>

#include "comm/communicator.h"

namespace gradloom::mpi {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToAnswer = 3s;
constexpr auto kLongestSleep = 500us;

}  // namespace

void check_call(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail("MPI has failed: {}", text.data());
}

Watch::Watch(MPI_Comm roll, double timeout_seconds) : roll_(roll), timeout_(timeout_seconds) {
  int ranks = 0;
  check_call(MPI_Comm_size(roll, &ranks));
  absent_ = iota(0, ranks);
}

void Watch::wait(std::span<MPI_Request> requests, Pace pace, bool is_message) {
  const Clock::time_point start = Clock::now();
  const Seconds polling = pace == Pace::kEager ? 200ms : 50us;
  for (int is_done = 0;;) {
    if (is_abandoned_) throw Cancelled("this rank has failed");
    check_call(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &is_done, MPI_STATUSES_IGNORE));
    if (is_done != 0) return;
    const Seconds waited = Clock::now() - start;
    if (waited < polling) {
      std::this_thread::yield();
      continue;
    }
    const std::thread::id computing = computing_;
    const bool is_aside = is_message && computing != std::thread::id() && computing != std::this_thread::get_id();
    if (!is_aside) attend_roll(waited > timeout_);
    if (pace == Pace::kPatient || waited > 10s)
      std::this_thread::sleep_for(std::min<Seconds>(waited / 8, kLongestSleep));
  }
}

void Watch::attend_roll(bool is_overdue) {
  const std::scoped_lock lock(mutex_);
  for (int has_come = 1; has_come != 0;) {
    MPI_Status status = {};
    check_call(MPI_Iprobe(MPI_ANY_SOURCE, 0, roll_, &has_come, &status));
    if (has_come == 0) break;
    check_call(MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, 0, roll_, MPI_STATUS_IGNORE));
    std::erase(absent_, status.MPI_SOURCE);
    is_overdue = true;
  }
  if (is_overdue && !answered_) {
    answered_ = Clock::now();
    int own = 0;
    int ranks = 0;
    check_call(MPI_Comm_rank(roll_, &own));
    check_call(MPI_Comm_size(roll_, &ranks));
    std::erase(absent_, own);
    // A send to a rank that has died may fail, which tells nothing new.
    for (int rank = 0; rank < ranks; ++rank) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (rank != own && MPI_Isend(nullptr, 0, MPI_BYTE, rank, 0, roll_, &request) == MPI_SUCCESS)
        MPI_Request_free(&request);
    }
  }
  if (answered_ && Clock::now() - *answered_ > kTimeToAnswer) throw Error(describe_stall(absent_, timeout_.count()));
}

}  // namespace gradloom::mpi
