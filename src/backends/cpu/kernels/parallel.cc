#include "backends/cpu/kernels/parallel.h"

#include <omp.h>

namespace gradloom::cpu {

int thread_count() { return omp_get_max_threads(); }
void set_thread_count(int threads) { omp_set_num_threads(threads); }
int available_cores() { return omp_get_num_procs(); }

void detail::fork(int threads, void (*work)(const void*, int, int), const void* context) {
  // Always the whole team: the OpenMP runtime allocates, and ends threads, whenever a team's size changes.
#pragma omp parallel
  {
    const int active = std::min(threads, omp_get_num_threads());
    if (omp_get_thread_num() < active) work(context, omp_get_thread_num(), active);
  }
}

}  // namespace gradloom::cpu
