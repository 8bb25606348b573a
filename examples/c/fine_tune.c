// Fine-tunes a classifier: fine_tune_c MODEL.onnx DATA TRAINED.onnx
#include <gradloom/c_api.h>
#include <stdio.h>

static void report(void* context, const gradloom_progress* progress) {
  (void)context;
  if (progress->step == progress->steps) printf("loss %g\n", progress->loss);
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: fine_tune_c MODEL.onnx DATA TRAINED.onnx\n", stderr);
    return 2;
  }
  gradloom_options options;
  gradloom_options_init(&options, sizeof options);
  options.loss = "cross-entropy";
  options.lr = 3e-3;
  options.epochs = 3;
  options.on_step = report;

  gradloom_model* model = NULL;
  gradloom_dataset* data = NULL;
  gradloom_error* error = gradloom_model_load(argv[1], &model);
  if (!error) error = gradloom_dataset_read(argv[2], model, &options, NULL, &data);
  if (!error) error = gradloom_train(model, data, NULL, &options);
  if (!error) error = gradloom_model_save(model, argv[3]);

  const int status = gradloom_error_status(error);
  if (error) fprintf(stderr, "%s\n", gradloom_error_message(error));
  gradloom_error_free(error);
  gradloom_dataset_free(data);
  gradloom_model_free(model);
  return status;
}
