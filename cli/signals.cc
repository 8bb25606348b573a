#include "signals.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace gradloom::cli {
namespace {

// `timeout` and its like signal a process and then its group, which is one request.
constexpr std::int64_t kEchoMilliseconds = 100;

std::atomic<int> noted = 0;
std::atomic<std::int64_t> noted_at = 0;

void on_signal(int number) {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const std::int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (std::int64_t first = 0; noted_at.compare_exchange_strong(first, now)) {
    noted = number;
    // Ctrl-C also ends whatever reads our output.
    std::signal(SIGPIPE, SIG_IGN);
  } else if (now - first > kEchoMilliseconds) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

int stop_signal() { return noted; }

}  // namespace gradloom::cli
