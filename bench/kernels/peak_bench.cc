// Prints the fp32 peak of all the cores together, in GFLOP/s.
#include <cstdio>

#include "backends/cpu/kernels/ceilings.h"
#include "backends/cpu/kernels/parallel.h"
#include "base/os/system.h"

int main() {
  using namespace gradloom::cpu;
  set_thread_count(gradloom::os::available_cores());
  std::printf("%.1f\n", measure_peak_flops() / 1e9);
}
