#pragma once

namespace gradloom::cli {

// Comes before all else. A write that cannot be made then fails instead of killing the process.
void prepare_signals();
// From now on, a first SIGINT, SIGTERM or SIGHUP is only noted, and a further SIGINT or SIGTERM ends the process. One
// that was ignored at the start, as under nohup, stays ignored.
void catch_stop_signals();
// The signal that was noted, or 0.
int stop_signal();

}  // namespace gradloom::cli
