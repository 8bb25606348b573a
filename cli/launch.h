// Running as one of an MPI launcher's processes.
#pragma once

#include <string>

namespace gradloom::cli {

// Whether this is a rank other than 0.
bool is_follower();
// Says that this process has failed. With `is_awaited`, other ranks are told too. A follower says nothing where rank 0
// has failed as well, since it has most likely failed alike.
void report_failure(const std::string& message, bool is_awaited);

// A launcher ends the job at once when a process is killed, before another rank could say which. So a small process
// stands by, and says that if this one ends while the witness exists.
class Witness {
 public:
  Witness();
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness();

 private:
  int descriptor_ = -1;
  int process_ = -1;
};

}  // namespace gradloom::cli
