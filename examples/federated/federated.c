// Federated averaging. Each client is a process with data of its own, and only weights pass through its two pipes.
//
// usage: federated step.loom
// The step is that of a classifier from x[N,2] to four classes. README.md shows how to make one.
#define _POSIX_C_SOURCE 200809L  // NOLINT(bugprone-reserved-identifier): for fdopen

#include <gradloom/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kClients = 4, kRounds = 12, kLocalSteps = 8, kSamples = 256 };

static void must(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", what);
  exit(1);
}

static void check(int32_t status) { must(status == GRADLOOM_OK, gradloom_runtime_message()); }

typedef struct {
  float x[kSamples][2];
  int64_t target[kSamples];
  gradloom_array arrays[2];
} Data;

// Points of the plane, by their quadrant. A client sees only two of the four, and a negative one stands for all.
static void make_data(int client, Data* data) {
  static const int64_t kShape[] = {kSamples, 2};
  uint32_t random = 7 + client;
  for (int i = 0; i < kSamples; ++i) {
    const int quadrant = client < 0 ? i % 4 : (client + i % 2) % 4;
    for (int axis = 0; axis < 2; ++axis) {
      random = random * 1664525 + 1013904223;
      data->x[i][axis] = (0.1F + (float)(random >> 8) / (1 << 24)) * ((quadrant >> axis) % 2 == 0 ? 1.0F : -1.0F);
    }
    data->target[i] = quadrant;
  }
  data->arrays[0] = (gradloom_array){"x", GRADLOOM_F32, 2, kShape, data->x};
  data->arrays[1] = (gradloom_array){"target", GRADLOOM_I64, 1, kShape, data->target};
}

static size_t size_of(const gradloom_array* array) {
  size_t size = 1;
  for (int axis = 0; axis < array->rank; ++axis) size *= array->shape[axis];
  return size;
}

static void send_weights(gradloom_runtime* runtime, FILE* pipe) {
  for (size_t i = 0; i < gradloom_runtime_weight_count(runtime); ++i) {
    gradloom_array weight;
    check(gradloom_runtime_weight(runtime, i, &weight));
    must(weight.dtype == GRADLOOM_F32, "a weight is not of floats");
    must(fwrite(weight.data, sizeof(float), size_of(&weight), pipe) == size_of(&weight), "a pipe has closed");
  }
  must(fflush(pipe) == 0, "a pipe has closed");
}

// Each weight becomes the mean of those that arrive.
static void receive_weights(gradloom_runtime* runtime, FILE* const* pipes, int count) {
  for (size_t i = 0; i < gradloom_runtime_weight_count(runtime); ++i) {
    gradloom_array weight;
    check(gradloom_runtime_weight(runtime, i, &weight));
    const size_t size = size_of(&weight);
    float* mean = calloc(2 * size + 1, sizeof(float));
    must(mean != NULL, "out of memory");
    for (int from = 0; from < count; ++from) {
      must(fread(mean + size, sizeof(float), size, pipes[from]) == size, "a pipe has closed");
      for (size_t k = 0; k < size; ++k) mean[k] += mean[size + k] / (float)count;
    }
    weight.data = mean;
    check(gradloom_runtime_set_weights(runtime, &weight, 1));
    free(mean);
  }
}

static gradloom_runtime* load(const char* path) {
  gradloom_runtime* runtime = NULL;
  check(gradloom_runtime_load(path, 1, &runtime));
  return runtime;
}

static void be_client(int client, const char* path, FILE* from_server, FILE* to_server) {
  gradloom_runtime* runtime = load(path);
  Data data;
  make_data(client, &data);
  for (int round = 0; round < kRounds; ++round) {
    receive_weights(runtime, &from_server, 1);
    check(gradloom_runtime_train(runtime, data.arrays, 2, kLocalSteps, NULL, NULL));
    send_weights(runtime, to_server);
  }
  gradloom_runtime_free(runtime);
}

static void be_server(const char* path, FILE* const* from_clients, FILE* const* to_clients) {
  gradloom_runtime* runtime = load(path);
  Data test;
  make_data(-1, &test);
  for (int round = 1; round <= kRounds; ++round) {
    for (int client = 0; client < kClients; ++client) send_weights(runtime, to_clients[client]);
    receive_weights(runtime, from_clients, kClients);
    double loss = 0, accuracy = 0;
    check(gradloom_runtime_evaluate(runtime, test.arrays, 2, &loss, &accuracy));
    printf("round %d  loss %.3f  accuracy %.2f\n", round, loss, accuracy);
  }
  check(gradloom_runtime_save_checkpoint(runtime, "federated.safetensors"));
  gradloom_runtime_free(runtime);
}

int main(int argc, char** argv) {
  must(argc == 2, "expected one argument, the saved step");
  FILE *from_clients[kClients], *to_clients[kClients];
  for (int client = 0; client < kClients; ++client) {
    int down[2], up[2];
    must(pipe(down) == 0 && pipe(up) == 0, "cannot make a pipe");
    const pid_t child = fork();
    must(child >= 0, "cannot start a client");
    close(child == 0 ? down[1] : down[0]);
    close(child == 0 ? up[0] : up[1]);
    from_clients[client] = fdopen(child == 0 ? down[0] : up[0], "rb");
    to_clients[client] = fdopen(child == 0 ? up[1] : down[1], "wb");
    must(from_clients[client] != NULL && to_clients[client] != NULL, "cannot open a pipe");
    if (child == 0) return be_client(client, argv[1], from_clients[client], to_clients[client]), 0;
  }
  be_server(argv[1], from_clients, to_clients);
  while (wait(NULL) > 0) {
  }
  return 0;
}
