#include "launch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "gradloom/error.h"
#include "gradloom/parallel.h"
#include "terminal.h"

namespace gradloom::cli {
namespace {

Process own_process() { return launched_process().value_or(Process()); }

}  // namespace

bool is_follower() { return own_process().rank > 0; }

void report_failure(const std::string& message, bool is_awaited) {
  if (!is_follower()) say("error", message);
  bool is_told = !is_follower();
  try {
    if (is_awaited && withdraw_process()) is_told = true;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without MPI, no rank is waiting
  }
  if (!is_told) say(fmt::format("error on rank {}", own_process().rank), message);
}

// The witness has the launcher's connection open too, so the launcher learns of the death only after it has spoken.
// Without a witness the run is as good, so a failure to start one is ignored.
Witness::Witness() {
  std::array<int, 2> ends = {};
  if (own_process().count == 1 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  std::string message = fmt::format(
      "MESSAGE=error: rank {} (process {} on {}) has died; if nothing else says why, look for a lack of memory",
      own_process().rank, getpid(), host.data());
  std::array<std::string, 3> words = {"sh", "-c", R"(trap '' HUP INT TERM; read -r _ || printf '%s\n' "$MESSAGE" >&2)"};
  const std::array<char*, 4> arguments = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  const std::array<char*, 2> environment = {message.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  if (posix_spawn(&process_, "/bin/sh", &actions, nullptr, arguments.data(), environment.data()) != 0) process_ = -1;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);
  descriptor_ = ends[1];
}

Witness::~Witness() {
  if (process_ > 0) {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace gradloom::cli
