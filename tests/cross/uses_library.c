// Prints the loss of one step on four samples of zeros, which a thread of its own takes through the shared library.
//
// usage: uses_library step.loom ELEMENTS_OF_A_SAMPLE
#include <gradloom/runtime.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void* take_step(void* words) {
  const int64_t shape[] = {4, strtol(((char**)words)[2], NULL, 10)};
  void* zeros = calloc(shape[0] * shape[1], sizeof(int64_t));
  const gradloom_array batch[] = {{"x", GRADLOOM_F32, 2, shape, zeros}, {"target", GRADLOOM_I64, 1, shape, zeros}};
  gradloom_runtime* runtime = NULL;
  gradloom_runtime_progress progress;
  const bool is_done = gradloom_runtime_load("", 3, &runtime) == GRADLOOM_FAILED &&
                       gradloom_runtime_load(((char**)words)[1], 3, &runtime) == GRADLOOM_OK &&
                       gradloom_runtime_step(runtime, batch, 2, &progress) == GRADLOOM_OK;
  is_done ? printf("%.7g\n", progress.loss) : puts(gradloom_runtime_message());
  gradloom_runtime_free(runtime);
  free(zeros);
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t thread;
  return argc != 3 || pthread_create(&thread, NULL, take_step, (void*)argv) != 0 || pthread_join(thread, NULL) != 0;
}
