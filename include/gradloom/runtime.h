/// The small runtime, `libgradloom-runtime`. It runs a step that `gradloom compile` has saved, and needs no other part
/// of gradloom. docs/shipping.md is its guide.
///
/// Errors. A function that can fail returns a status, and `gradloom_runtime_message` then says why. Nothing throws,
/// aborts or prints. Strings and paths are UTF-8, and end with a zero.
///
/// Threads. Any thread may use a runtime, but one that is in use refuses a second caller, except for `cancel`.
/// Callbacks run on the calling thread.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size)
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gradloom/c_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gradloom_runtime gradloom_runtime;

/// Of the calling thread's last failure. It lasts until that thread's next one.
GRADLOOM_API const char* gradloom_runtime_message(void);

/// These check the file, and take all the memory that it will need. With 0 threads there is one for each core. The
/// bytes are not needed afterwards.
GRADLOOM_API int32_t gradloom_runtime_load(const char* path, int32_t threads, gradloom_runtime** runtime);
GRADLOOM_API int32_t gradloom_runtime_load_bytes(const void* bytes, size_t size, int32_t threads,
                                                 gradloom_runtime** runtime);
/// It takes null.
GRADLOOM_API void gradloom_runtime_free(gradloom_runtime* runtime);

/// A JSON object with `inputs`, `outputs`, `weights`, `batch_sizes`, `memory` and `data`. It lasts as long as the
/// runtime.
GRADLOOM_API const char* gradloom_runtime_description(const gradloom_runtime* runtime);
/// That are done.
GRADLOOM_API int64_t gradloom_runtime_steps(const gradloom_runtime* runtime);

typedef struct {
  int64_t step;  ///< counting from 1
  double loss;
  double learning_rate;
  double seconds;
  bool skipped;  ///< because its 16-bit gradients overflowed
} gradloom_runtime_progress;

/// One update from a batch of one of the compiled sizes. Arrays of any element type are converted, and none is written
/// to. It allocates nothing, unless it must resize pixels. `progress` may be null.
GRADLOOM_API int32_t gradloom_runtime_step(gradloom_runtime* runtime, const gradloom_array* batch, size_t count,
                                           gradloom_runtime_progress* progress);
/// So many more updates, from all these samples, in the batches and the order that `gradloom train` would choose.
/// `on_step` may be null.
GRADLOOM_API int32_t gradloom_runtime_train(gradloom_runtime* runtime, const gradloom_array* data, size_t count,
                                            int64_t steps,
                                            void (*on_step)(const gradloom_runtime_progress* progress, void* context),
                                            void* context);

/// These two take any number of samples. `accuracy` may be null, and becomes NaN if there are no classes.
GRADLOOM_API int32_t gradloom_runtime_evaluate(gradloom_runtime* runtime, const gradloom_array* data, size_t count,
                                               double* loss, double* accuracy);
/// Fills the caller's arrays, which have the names and the shapes of any of the outputs.
GRADLOOM_API int32_t gradloom_runtime_predict(gradloom_runtime* runtime, const gradloom_array* inputs,
                                              size_t input_count, const gradloom_array* outputs, size_t output_count);

/// The weights and running statistics that training changes.
GRADLOOM_API size_t gradloom_runtime_weight_count(const gradloom_runtime* runtime);
/// It points into the runtime, and so changes with each step. Do not write to it.
GRADLOOM_API int32_t gradloom_runtime_weight(gradloom_runtime* runtime, size_t index, gradloom_array* weight);
/// Sets all of these, and their moving averages, or none. The optimizer's state stays.
GRADLOOM_API int32_t gradloom_runtime_set_weights(gradloom_runtime* runtime, const gradloom_array* weights,
                                                  size_t count);

/// The file appears whole or not at all. `gradloom export` makes the trained ONNX file from it.
GRADLOOM_API int32_t gradloom_runtime_save_checkpoint(gradloom_runtime* runtime, const char* path);
/// One that is damaged, or of another model or other options, changes nothing.
GRADLOOM_API int32_t gradloom_runtime_load_checkpoint(gradloom_runtime* runtime, const char* path);

/// Ends the step, training, evaluation or prediction in hand, or else the next, with GRADLOOM_CANCELLED before another
/// batch. No update is left half done. Another thread, a callback or a signal handler may call this.
GRADLOOM_API void gradloom_runtime_cancel(gradloom_runtime* runtime);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)
