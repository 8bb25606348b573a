// Writes a model in code, and teaches it a sine with a loop and an update rule of its own: from_scratch TRAINED.onnx
#include <gradloom/gradloom.h>

#include <cmath>
#include <iostream>

using namespace gradloom;

int main(int argc, char** argv) try {
  if (argc != 2) throw UsageError("usage: from_scratch TRAINED.onnx");
  ModelBuilder builder;
  const Symbol hidden = builder.linear("hidden", builder.input("x", {DType::kF32, {kDynamic, 1}}), 32);
  Model model = builder.build({{"y", builder.linear("output", builder.op("Tanh", {hidden}), 1)}});

  constexpr int kSamples = 64;
  std::vector<float> x(kSamples);
  std::vector<float> y(kSamples);
  std::vector<float> slope(kSamples);
  for (int i = 0; i < kSamples; ++i) x[i] = static_cast<float>(6.0 * i / kSamples - 3);
  Executor executor(std::move(model), {.arguments = {{"x", Tensor::borrow({kSamples, 1}, x.data())}},
                                       .outputs = {{"y", Tensor::borrow({kSamples, 1}, y.data())}}});
  float loss = 0;
  for (int step = 0; step < 2000; ++step) {
    executor.forward(Executor::Mode::kTraining);
    loss = 0;
    for (int i = 0; i < kSamples; ++i) {
      const float error = y[i] - std::sin(x[i]);
      loss += error * error / kSamples;
      slope[i] = 2 * error / kSamples;
    }
    for (const auto& [name, gradient] : executor.backward({{"y", Tensor::borrow({kSamples, 1}, slope.data())}})) {
      Tensor weight = executor.arguments().at(name);  // which shares the executor's memory
      for (std::int64_t i = 0; i < weight.size(); ++i) weight.data<float>()[i] -= 0.05F * gradient.data<float>()[i];
    }
  }
  executor.model().save(argv[1]);
  std::cout << "loss " << loss << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
