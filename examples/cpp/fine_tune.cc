// Fine-tunes a classifier: fine_tune MODEL.onnx DATA TRAINED.onnx
#include <gradloom/gradloom.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 4) throw gradloom::UsageError("usage: fine_tune MODEL.onnx DATA TRAINED.onnx");
  gradloom::Model model(argv[1]);
  const gradloom::TrainOptions options = {
      .objective = {.losses = {{"cross-entropy"}}},
      .optimizer = {.learning_rate = 3e-3, .schedule = "cosine"},
      .epochs = 3,
  };
  const gradloom::Dataset all = gradloom::read_dataset({{argv[2]}}, model, {.losses = options.objective.losses});
  const auto [data, validation] = all.split(0.1, 0);
  gradloom::train(model, data, {}, options);
  model.save(argv[3]);
  std::cout << "accuracy " << gradloom::evaluate(model, validation, options.objective).accuracy.value_or(0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
