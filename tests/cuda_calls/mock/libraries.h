// The CUDA runtime and NCCL as a log of calls, in one library that goes by NCCL's name.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gradloom::test {

struct LoggedCall {
  std::string name;
  std::intptr_t context;  // that was current
};

// Each thread has its own. GPU n's context is n + 1, and the current one is the last.
[[gnu::visibility("default")]] std::vector<LoggedCall>& logged_calls();
[[gnu::visibility("default")]] std::vector<std::intptr_t>& context_stack();

}  // namespace gradloom::test
