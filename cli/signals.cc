#include "signals.h"

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace gradloom::cli {
namespace {

// `timeout` and its like signal a process and then its group, which is one request.
constexpr std::int64_t kEchoMilliseconds = 100;

constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGHUP};

sigset_t ignored_at_start;
std::atomic<int> noted = 0;
std::atomic<std::int64_t> noted_at = 0;

void on_signal(int number) {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const std::int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (std::int64_t first = 0; noted_at.compare_exchange_strong(first, now)) {
    noted = number;
  } else if (now - first > kEchoMilliseconds && number != SIGHUP) {  // a terminal and its shell each send a SIGHUP
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

}  // namespace

// A library, such as MPI's, may set handlers of its own later.
void prepare_signals() {
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  sigemptyset(&ignored_at_start);
  for (const int number : kStopSignals) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) sigaddset(&ignored_at_start, number);
  }
}

void catch_stop_signals() {
  for (const int number : kStopSignals) {
    struct sigaction action = {};
    action.sa_handler = sigismember(&ignored_at_start, number) == 1 ? SIG_IGN : on_signal;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

int stop_signal() { return noted; }

}  // namespace gradloom::cli
