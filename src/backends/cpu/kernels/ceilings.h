#pragma once

namespace gradloom::cpu {

// The most that the threads can do together, each second. Both take a fraction of a second to measure.
double measure_peak_flops();
// Read and written, in arrays far larger than the caches.
double measure_peak_bytes();

}  // namespace gradloom::cpu
