// All that the program asks of the operating system directly. No other file of it makes a POSIX call.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradloom::cli {

// Opens /dev/null for each standard stream that is closed, or else the next file to be opened would take its place.
void fill_closed_streams();
// The width of the terminal that standard error goes to, or nothing if it goes elsewhere.
std::optional<std::int64_t> terminal_columns();
bool is_output_terminal();

// Makes a write to a closed pipe, or past the limit on file size, fail instead of killing the process. Call it first.
void prepare_signals();
// From now on, a first SIGINT, SIGTERM or SIGHUP is only noted, and a further SIGINT or SIGTERM ends the process. One
// that was ignored at the start, as under nohup, stays ignored.
void catch_stop_signals();
// The signal that was noted, or 0.
int stop_signal();

// The paths of the files in a folder whose names match a glob, in falling order.
std::vector<std::string> files_matching(const std::string& folder, const char* pattern);

// Whether it is a pipe, a device or an inherited descriptor, which is written as it is: never cut, and never read.
bool is_stream(const std::string& path);

// A file that grows by whole records, each of which can be read as soon as it is added.
class AppendOnlyFile {
 public:
  // Keeps only the first `kept_bytes` of what the file holds, unless it is a stream.
  AppendOnlyFile(std::string path, std::int64_t kept_bytes);
  AppendOnlyFile(const AppendOnlyFile&) = delete;
  AppendOnlyFile& operator=(const AppendOnlyFile&) = delete;
  ~AppendOnlyFile();

  bool is_empty_file() const { return !is_stream_ && bytes_ == 0; }
  // Where it fails, as on a full disk, no part of the record stays in a file.
  void add(std::string_view record);
  // Fails if the file has been removed, which writing does not show.
  void check_kept() const;

 private:
  void drop_rest() const;
  [[noreturn]] void fail(int cause) const;

  std::string path_;
  std::int64_t bytes_;
  bool is_stream_;
  int descriptor_;
};

// Holds room on the disk for the file at `path`, so that a log or a checkpoint cannot take the last of it. The room is
// in a file with no name, which the system frees however the process ends. If it cannot be had, the run goes without.
class DiskReservation {
 public:
  DiskReservation(const std::string& path, std::int64_t bytes);
  DiskReservation(const DiskReservation&) = delete;
  DiskReservation& operator=(const DiskReservation&) = delete;
  ~DiskReservation();

 private:
  int descriptor_;
};

// When one of its processes is killed, an MPI launcher ends the job at once, before another rank could say which died.
// So each rank starts a small process, which prints that message if the rank ends without destroying this object.
class Watchdog {
 public:
  Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  int descriptor_ = -1;
  int process_ = -1;
};

}  // namespace gradloom::cli
