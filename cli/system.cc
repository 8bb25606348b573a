#include "system.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "gradloom/error.h"
#include "gradloom/files.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;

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

// To open a descriptor's name anew would lose its place in the file.
int open_for_adding(const std::string& path) {
  if (const std::optional<int> inherited = descriptor_named(path)) return fcntl(*inherited, F_DUPFD_CLOEXEC, 0);
  return open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

}  // namespace

// Standard output is opened for reading, so that a result which goes nowhere is still an error.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

bool is_output_terminal() { return isatty(STDOUT_FILENO) != 0; }

std::optional<std::int64_t> terminal_columns() {
  if (isatty(STDERR_FILENO) == 0) return std::nullopt;
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// The ignored signals are noted now, because a library such as MPI's may set handlers of its own later.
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

std::vector<std::string> files_matching(const std::string& folder, const char* pattern) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    if (fnmatch(pattern, path.filename().c_str(), 0) == 0) paths.push_back(path);
  }
  std::ranges::sort(paths, std::greater());
  return paths;
}

bool is_stream(const std::string& path) {
  std::error_code error;
  return descriptor_named(path) || fs::is_other(path, error);
}

AppendOnlyFile::AppendOnlyFile(std::string path, std::int64_t kept_bytes)
    : path_(std::move(path)), bytes_(kept_bytes), is_stream_(is_stream(path_)), descriptor_(open_for_adding(path_)) {
  if (descriptor_ < 0) fail(errno);
  drop_rest();
}

AppendOnlyFile::~AppendOnlyFile() { close(descriptor_); }

void AppendOnlyFile::add(std::string_view record) {
  for (std::string_view rest = record; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    if (written < 0 && errno == EAGAIN) {  // an inherited pipe may be one that does not block
      pollfd room = {descriptor_, POLLOUT, 0};
      poll(&room, 1, -1);
      continue;
    }
    if (written < 0) {
      const int cause = errno;
      drop_rest();
      fail(cause);
    }
    rest.remove_prefix(written);
  }
  bytes_ += std::ssize(record);
}

void AppendOnlyFile::check_kept() const {
  struct stat status = {};
  if (is_stream_ || fstat(descriptor_, &status) != 0 || status.st_nlink > 0) return;
  throw Error("cannot write " + path_ + ": it was removed during the run");
}

void AppendOnlyFile::drop_rest() const {
  if (!is_stream_) std::ignore = ftruncate(descriptor_, bytes_);
}

void AppendOnlyFile::fail(int cause) const {
  throw Error("cannot write " + path_ + ": " + std::generic_category().message(cause));
}

DiskReservation::DiskReservation(const std::string& path, std::int64_t bytes) {
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path), error).parent_path();
  descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (fallocate(descriptor_, 0, 0, bytes) != 0) close(std::exchange(descriptor_, -1));
}

DiskReservation::~DiskReservation() { close(descriptor_); }

// The watchdog has the launcher's connection open too, so the launcher learns of the death only after it has spoken.
// Without a watchdog the run is as good, so a failure to start one is ignored.
Watchdog::Watchdog() {
  const Process own = launched_process().value_or(Process());
  std::array<int, 2> ends = {};
  if (own.count == 1 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  std::string message = fmt::format(
      "MESSAGE=error: rank {} (process {} on {}) has died; if nothing else says why, look for a lack of memory",
      own.rank, getpid(), host.data());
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

Watchdog::~Watchdog() {
  if (process_ > 0) {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace gradloom::cli
