/// gradloom's C interface, for bindings to other languages. It mirrors the C++ one, whose headers say more.
///
/// Errors. A function that can fail returns null, or an error that the caller frees. On failure it writes no result.
/// Nothing throws, aborts or prints. Every `free` takes null. Strings are UTF-8, and end with a zero.
///
/// Threads. Any thread may use any handle. Several may at once read a model, arrays or a data set, and use a
/// cancellation; nothing may change or free a handle while another thread uses it. A trainer or an executor that is in
/// use refuses a second caller. Callbacks run on the calling thread.
///
/// Versions. A struct's fields stay as they are for as long as the library's soname does. Options that have no field
/// are set by name, so new ones need none.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size)
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gradloom/c_types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;  // of dlpack.h, version 1

typedef struct gradloom_error gradloom_error;
typedef struct gradloom_arrays gradloom_arrays;
typedef struct gradloom_dataset gradloom_dataset;
typedef struct gradloom_model gradloom_model;
typedef struct gradloom_trainer gradloom_trainer;
typedef struct gradloom_executor gradloom_executor;
typedef struct gradloom_cancellation gradloom_cancellation;

GRADLOOM_API const char* gradloom_version(void);

// Errors

/// For null, these give GRADLOOM_OK and "". The message lasts as long as the error.
GRADLOOM_API int32_t gradloom_error_status(const gradloom_error* error);
GRADLOOM_API const char* gradloom_error_message(const gradloom_error* error);
/// A wrong call may be one that left questions open, which its message lists too. These last as long as the error.
typedef struct {
  const char* text;
  const char* const* tensors;  ///< these two lists end with null
  const char* const* options;  ///< each is one answer, spelled as on the command line
} gradloom_question;
GRADLOOM_API size_t gradloom_error_question_count(const gradloom_error* error);
/// Null if there is no such question.
GRADLOOM_API const gradloom_question* gradloom_error_question(const gradloom_error* error, size_t index);
GRADLOOM_API void gradloom_error_free(gradloom_error* error);

// Arrays by name

GRADLOOM_API gradloom_error* gradloom_arrays_new(gradloom_arrays** arrays);
GRADLOOM_API void gradloom_arrays_free(gradloom_arrays* arrays);
/// Adds or replaces one. Its elements are not copied, and must outlive every handle that they are passed on to.
GRADLOOM_API gradloom_error* gradloom_arrays_set(gradloom_arrays* arrays, const gradloom_array* array);
/// The same, but on success it takes the tensor over, and calls its deleter once nothing uses it. An executor writes to
/// its gradients, outputs and statistics even if they are flagged read-only.
GRADLOOM_API gradloom_error* gradloom_arrays_set_dlpack(gradloom_arrays* arrays, const char* name,
                                                        struct DLManagedTensorVersioned* tensor);
GRADLOOM_API size_t gradloom_arrays_count(const gradloom_arrays* arrays);
/// By position, in order of name, or by name. The pointers are good until that array is replaced or freed.
GRADLOOM_API gradloom_error* gradloom_arrays_at(const gradloom_arrays* arrays, size_t index, gradloom_array* array);
GRADLOOM_API gradloom_error* gradloom_arrays_get(const gradloom_arrays* arrays, const char* name,
                                                 gradloom_array* array);
/// Shares the elements, until the caller calls the tensor's deleter.
GRADLOOM_API gradloom_error* gradloom_arrays_get_dlpack(const gradloom_arrays* arrays, const char* name,
                                                        struct DLManagedTensorVersioned** tensor);

// Cancellation. It ends `gradloom_train` after a step, and evaluating and predicting after a batch.

GRADLOOM_API gradloom_error* gradloom_cancellation_new(gradloom_cancellation** cancellation);
/// It holds until it is set false again. A signal handler may call this.
GRADLOOM_API void gradloom_cancellation_set(gradloom_cancellation* cancellation, bool is_cancelled);
/// What has been given it keeps its own reference.
GRADLOOM_API void gradloom_cancellation_free(gradloom_cancellation* cancellation);

// Options. A list of strings ends with null, and null is an empty list. NaN, 0 or null leaves a default where `init`
// put one.

typedef struct {
  int64_t step;  ///< counts from 1
  int64_t steps;
  int64_t samples;
  double loss;
  double learning_rate;
  double seconds;
  double loss_scale;  ///< NaN without loss scaling
  bool skipped;
} gradloom_progress;

/// NaN where one does not apply.
typedef struct {
  double loss;
  double accuracy;
  double top_k_accuracy;
  double perplexity;
  double mean_iou;
} gradloom_metrics;

/// Each has the meaning of the command line's option of that name. A function refuses, as a wrong call, one that is set
/// and that it has no use for. Only `gradloom_dataset_read` takes them all, to read the data for such a run.
typedef struct {
  size_t size;

  int64_t batch_size;
  uint64_t seed;
  int32_t threads;
  const char* precision;
  double loss_scale;  ///< fixed; 0 is automatic
  int64_t memory_budget;

  const char* loss;
  const char* output;
  const gradloom_model* loss_model;  ///< it is copied
  int64_t ignore_index;
  double label_smoothing;
  const double* class_weights;
  size_t class_weight_count;

  const char* const* freeze;
  const char* const* trainable;
  const char* const* reinit;
  int64_t new_head;  ///< the number of classes; -1 takes it from the data
  int64_t lora;
  double lora_alpha;
  const char* const* lora_targets;
  const char* batch_norm;
  const char* dropout;

  const char* optimizer;
  double lr;
  const char* schedule;
  int64_t warmup;
  double momentum;
  bool nesterov;
  double betas[2];
  double eps;
  double weight_decay;
  double clip_norm;
  double ema;
  int64_t steps;
  int64_t micro_batches;

  // For `gradloom_train` alone.
  int64_t epochs;
  bool shuffle;
  bool drop_last;
  const char* checkpoint;
  int64_t checkpoint_every;
  bool resume;
  int64_t patience;
  bool keep_best;
  void (*on_step)(void* context, const gradloom_progress* progress);
  void (*on_validation)(void* context, const gradloom_progress* progress, const gradloom_metrics* metrics);

  void (*on_note)(void* context, const char* message);
  void* context;
  const gradloom_cancellation* cancellation;

  const char* device;  ///< "cpu", "cuda" or "cuda:N"
  bool tf32;
  // For `gradloom_train` alone.
  const char* parallel;  ///< such as "data=2,tensor=2"
  int64_t zero;
  double timeout;

  /// Any option, by its name on the command line: "class-axis=1", "unfreeze=head.*" or "no-nesterov".
  const char* const* named;
} gradloom_options;

/// Call it as gradloom_options_init(&options, sizeof options).
GRADLOOM_API void gradloom_options_init(gradloom_options* options, size_t size);

// Models

GRADLOOM_API gradloom_error* gradloom_model_load(const char* path, gradloom_model** model);
GRADLOOM_API gradloom_error* gradloom_model_from_bytes(const void* bytes, size_t count, gradloom_model** model);
GRADLOOM_API void gradloom_model_free(gradloom_model* model);
GRADLOOM_API gradloom_error* gradloom_model_save(const gradloom_model* model, const char* path);
/// Writes what LoRA trained: a folder that PEFT loads, or one file if the name ends in .safetensors or .npz.
GRADLOOM_API gradloom_error* gradloom_model_save_adapter(const gradloom_model* model, const char* path);
/// Gives one array of GRADLOOM_U8, named "model".
GRADLOOM_API gradloom_error* gradloom_model_to_bytes(const gradloom_model* model, gradloom_arrays** bytes);
GRADLOOM_API size_t gradloom_model_input_count(const gradloom_model* model);
GRADLOOM_API size_t gradloom_model_output_count(const gradloom_model* model);
/// As the model declares them, with no data. A type, a rank or a length that it leaves open is -1. The pointers are
/// good until the model is trained or freed.
GRADLOOM_API gradloom_error* gradloom_model_input(const gradloom_model* model, size_t index, gradloom_array* port);
GRADLOOM_API gradloom_error* gradloom_model_output(const gradloom_model* model, size_t index, gradloom_array* port);

// Data sets

typedef struct {
  size_t size;
  const char* const* targets;  ///< a table's columns
  int64_t sequence_length;     ///< if set, a file that is not text holds tokens
  int64_t image_size;
  const double* mean;  ///< these two have a value for each channel
  const double* std;
  size_t channel_count;
  const gradloom_dataset* like;  ///< for validation data, the training data
  const char* masks;             ///< a folder with the target of each image
  const char* const* named;      ///< any option for data, such as "normalize=imagenet" or "decimal=comma"
} gradloom_data_options;
GRADLOOM_API void gradloom_data_options_init(gradloom_data_options* options, size_t size);

GRADLOOM_API gradloom_error* gradloom_dataset_from_arrays(const gradloom_arrays* arrays, gradloom_dataset** data);
/// From named arrays, a table, tokens or a folder of images, for that model and the options' loss. Both kinds of
/// options may be null.
GRADLOOM_API gradloom_error* gradloom_dataset_read(const char* path, const gradloom_model* model,
                                                   const gradloom_options* options,
                                                   const gradloom_data_options* data_options, gradloom_dataset** data);
GRADLOOM_API void gradloom_dataset_free(gradloom_dataset* data);

// Whole runs

/// `validation` may be null. A run that is cancelled saves its checkpoint and updates the model, and then says so.
GRADLOOM_API gradloom_error* gradloom_train(gradloom_model* model, const gradloom_dataset* data,
                                            const gradloom_dataset* validation, const gradloom_options* options);
/// Compiles without training, and gives what `gradloom plan --json` prints, as one array of GRADLOOM_U8 named "json".
/// `data`, `validation` and `options` may be null.
GRADLOOM_API gradloom_error* gradloom_plan(const gradloom_model* model, const gradloom_dataset* data,
                                           const gradloom_dataset* validation, const gradloom_options* options,
                                           gradloom_arrays** result);
/// With BatchNormalization and Dropout in inference form. `options` may be null.
GRADLOOM_API gradloom_error* gradloom_predict(const gradloom_model* model, const gradloom_dataset* data,
                                              const gradloom_options* options, gradloom_arrays** outputs);

// A step at a time

/// It has a copy of the model.
GRADLOOM_API gradloom_error* gradloom_trainer_new(const gradloom_model* model, const gradloom_options* options,
                                                  gradloom_trainer** trainer);
GRADLOOM_API void gradloom_trainer_free(gradloom_trainer* trainer);
/// `progress` may be null.
GRADLOOM_API gradloom_error* gradloom_trainer_step(gradloom_trainer* trainer, const gradloom_arrays* batch,
                                                   gradloom_progress* progress);
GRADLOOM_API gradloom_error* gradloom_trainer_evaluate(gradloom_trainer* trainer, const gradloom_dataset* data,
                                                       gradloom_metrics* metrics);
GRADLOOM_API gradloom_error* gradloom_trainer_predict(gradloom_trainer* trainer, const gradloom_dataset* data,
                                                      gradloom_arrays** outputs);
GRADLOOM_API gradloom_error* gradloom_trainer_weights(const gradloom_trainer* trainer, gradloom_arrays** weights);
GRADLOOM_API gradloom_error* gradloom_trainer_set_weights(gradloom_trainer* trainer, const gradloom_arrays* weights);
GRADLOOM_API gradloom_error* gradloom_trainer_save_checkpoint(const gradloom_trainer* trainer, const char* path);
GRADLOOM_API gradloom_error* gradloom_trainer_load_checkpoint(gradloom_trainer* trainer, const char* path);
GRADLOOM_API gradloom_error* gradloom_trainer_model(const gradloom_trainer* trainer, gradloom_model** model);

// Text

/// Continues the prompt. Of the options, it takes those that say how a model runs, and by name those of the command
/// `generate`, such as "chat" and "max-tokens=50". `on_text` may be null, and gets the text as it comes, with the
/// options' `context`. The result has "text", which is UTF-8 with a 0 after it, and "ids".
GRADLOOM_API gradloom_error* gradloom_generate(const gradloom_model* model, const char* prompt,
                                               const gradloom_options* options,
                                               void (*on_text)(void* context, const char* text),
                                               gradloom_arrays** result);
/// As the command `tokenize`. Both kinds of options may be null.
GRADLOOM_API gradloom_error* gradloom_tokenize(const char* tokenizer, const char* data, const char* out,
                                               const gradloom_options* options,
                                               const gradloom_data_options* data_options);

// Forward and backward on the caller's buffers

typedef struct {
  size_t size;
  const gradloom_arrays* arguments;
  const gradloom_arrays* gradients;
  const gradloom_arrays* outputs;
  /// The arguments with each gradient request. By default the parameters' gradients are written.
  const char* const* none;
  const char* const* write;
  const char* const* add;
} gradloom_binding;
GRADLOOM_API void gradloom_binding_init(gradloom_binding* binding, size_t size);

/// It has a copy of the model. `outputs` are the tensors to compute, and `options` may be null.
GRADLOOM_API gradloom_error* gradloom_executor_new(const gradloom_model* model, const gradloom_binding* binding,
                                                   const char* const* outputs, const gradloom_options* options,
                                                   gradloom_executor** executor);
/// Another, which shares this one's memory pool, and its arguments where `binding` leaves them out.
GRADLOOM_API gradloom_error* gradloom_executor_rebind(const gradloom_executor* executor,
                                                      const gradloom_binding* binding, gradloom_executor** other);
GRADLOOM_API void gradloom_executor_free(gradloom_executor* executor);
GRADLOOM_API gradloom_error* gradloom_executor_forward(gradloom_executor* executor, bool is_training);
GRADLOOM_API gradloom_error* gradloom_executor_partial_forward(gradloom_executor* executor, bool is_training,
                                                               int64_t* kernels_left);
/// `head_gradients` may be null for a single output of one element.
GRADLOOM_API gradloom_error* gradloom_executor_backward(gradloom_executor* executor,
                                                        const gradloom_arrays* head_gradients);
GRADLOOM_API gradloom_error* gradloom_executor_set_monitor(gradloom_executor* executor, const char* const* patterns,
                                                           void (*monitor)(void* context, const gradloom_array* value),
                                                           void* context);
/// The text is good until the next call of this for that executor.
GRADLOOM_API gradloom_error* gradloom_executor_plan(gradloom_executor* executor, bool is_training, const char** text);

enum { GRADLOOM_ARGUMENTS, GRADLOOM_AUXILIARY, GRADLOOM_GRADIENTS, GRADLOOM_OUTPUTS };
/// The buffers of one of those kinds, shared with the executor.
GRADLOOM_API gradloom_error* gradloom_executor_buffers(const gradloom_executor* executor, int32_t kind,
                                                       gradloom_arrays** buffers);
GRADLOOM_API gradloom_error* gradloom_executor_model(const gradloom_executor* executor, gradloom_model** model);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)
