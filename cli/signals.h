#pragma once

namespace gradloom::cli {

// From now on, a first SIGINT or SIGTERM is only noted. A second ends the process.
void catch_stop_signals();
// The signal that was noted, or 0.
int stop_signal();

}  // namespace gradloom::cli
