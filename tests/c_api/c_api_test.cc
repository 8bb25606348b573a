#include "gradloom/c_api.h"

#include <dlpack/dlpack.h>

#include <filesystem>
#include <thread>

#include "../library/support.h"

namespace gradloom::test {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// "" for success, or else the status and the message.
std::string outcome(gradloom_error* raw) {
  const Owned<gradloom_error> error(raw, gradloom_error_free);
  return error ? std::to_string(gradloom_error_status(raw)) + ": " + gradloom_error_message(raw) : "";
}

template <class T, class Make, class... Arguments>
Owned<T> made(void (*release)(T*), Make make, Arguments... arguments) {
  T* handle = nullptr;
  EXPECT_EQ(outcome(make(arguments..., &handle)), "");
  return {handle, release};
}

class CApi : public testing::Test {
 protected:
  CApi() {
    for (auto& [name, tensor] : arrays_) {
      const gradloom_array array = {name.c_str(), static_cast<int32_t>(tensor.dtype()),
                                    static_cast<int32_t>(tensor.shape().size()), tensor.shape().data(), tensor.data()};
      EXPECT_EQ(outcome(gradloom_arrays_set(batch_.get(), &array)), "");
    }
    data_ = made(gradloom_dataset_free, gradloom_dataset_from_arrays, batch_.get());
    gradloom_options_init(&options_, sizeof options_);
    options_.loss = "cross-entropy";
    options_.lr = 0.05;
    options_.threads = 2;
  }

  Owned<gradloom_trainer> trainer() {
    return made(gradloom_trainer_free, gradloom_trainer_new, model_.get(), &options_);
  }

  double loss_after(gradloom_trainer* trainer, int steps) {
    gradloom_progress progress = {};
    for (int i = 0; i < steps; ++i) EXPECT_EQ(outcome(gradloom_trainer_step(trainer, batch_.get(), &progress)), "");
    return progress.loss;
  }

  // NOLINTBEGIN(*-non-private-*)
  Arrays arrays_ = quadrants(8192);  // enough for the kernels to use two threads
  std::vector<std::byte> file_ = classifier().to_bytes();
  Owned<gradloom_model> model_ = made(gradloom_model_free, gradloom_model_from_bytes, file_.data(), file_.size());
  Owned<gradloom_arrays> batch_ = made(gradloom_arrays_free, gradloom_arrays_new);
  Owned<gradloom_dataset> data_ = {nullptr, gradloom_dataset_free};
  gradloom_options options_ = {};
  // NOLINTEND(*-non-private-*)
};

TEST_F(CApi, TrainsAsCppDoes) {
  Trainer expected(
      Model(file_),
      {.run = {.threads = 2}, .objective = {.losses = {{"cross-entropy"}}}, .optimizer = {.learning_rate = 0.05}});
  expected.step(arrays_);
  const auto own = trainer();
  EXPECT_EQ(loss_after(own.get(), 2), expected.step(arrays_).loss);
  gradloom_metrics metrics = {};
  EXPECT_EQ(outcome(gradloom_trainer_evaluate(own.get(), data_.get(), &metrics)), "");
  EXPECT_EQ(metrics.accuracy, expected.evaluate(arrays_).accuracy);
  EXPECT_TRUE(std::isnan(metrics.perplexity));
}

TEST_F(CApi, NamesEachMistake) {
  gradloom_model* model = nullptr;
  gradloom_trainer* none = nullptr;
  EXPECT_EQ(outcome(gradloom_trainer_step(nullptr, batch_.get(), nullptr)), "2: `trainer` is null");
  EXPECT_EQ(outcome(gradloom_model_load(nullptr, &model)), "2: `path` is null");
  EXPECT_THAT(outcome(gradloom_model_load("missing.onnx", &model)), testing::StartsWith("1: cannot read missing.onnx"));
  EXPECT_EQ(model, nullptr);
  const gradloom_array odd = {"x", 99, 0, nullptr, file_.data()};
  EXPECT_THAT(outcome(gradloom_arrays_set(batch_.get(), &odd)), testing::HasSubstr("no known element type"));
  options_.precision = "fp8";
  EXPECT_THAT(outcome(gradloom_trainer_new(model_.get(), &options_, &none)), testing::HasSubstr("fp8"));
  for (const size_t size : {size_t{0}, sizeof options_ + 8}) {
    options_.size = size;
    EXPECT_THAT(outcome(gradloom_trainer_new(model_.get(), &options_, &none)), testing::HasSubstr("has the size"));
  }
}

TEST_F(CApi, ReturnsQuestionsAsData) {
  ModelBuilder b(1);
  const Symbol scores = b.linear("layer", b.input("x", {DType::kF32, {kDynamic, 2}}), 4);
  file_ = b.build({{"y", b.op("HardSigmoid", {scores})}}).to_bytes();
  model_ = made(gradloom_model_free, gradloom_model_from_bytes, file_.data(), file_.size());
  options_.steps = 1;
  const Owned<gradloom_error> error(gradloom_train(model_.get(), data_.get(), nullptr, &options_), gradloom_error_free);
  ASSERT_EQ(gradloom_error_question_count(error.get()), 1);
  const gradloom_question* question = gradloom_error_question(error.get(), 0);
  EXPECT_STREQ(question->tensors[0], "y");
  EXPECT_STREQ(question->options[1], "--scores logits");
  EXPECT_EQ(question->options[2], nullptr);
  EXPECT_EQ(gradloom_error_question(error.get(), 1), nullptr);
  const std::array answers = {"scores=logits", static_cast<const char*>(nullptr)};
  options_.named = answers.data();
  EXPECT_EQ(outcome(gradloom_train(model_.get(), data_.get(), nullptr, &options_)), "");
}

TEST_F(CApi, SavesAnAdapterForPeftAndReadsItBack) {
  const std::string folder = testing::TempDir() + "c_api_adapter";
  EXPECT_THAT(outcome(gradloom_model_save_adapter(model_.get(), folder.c_str())), testing::HasSubstr("no adapter"));
  options_.lora = 2;
  const auto first = trainer();
  loss_after(first.get(), 2);
  const auto trained = made(gradloom_model_free, gradloom_trainer_model, first.get());
  EXPECT_EQ(outcome(gradloom_model_save_adapter(trained.get(), folder.c_str())), "");

  const std::string option = "adapter=" + folder;
  const std::array named = {option.c_str(), static_cast<const char*>(nullptr)};
  options_.named = named.data();
  gradloom_metrics saved = {};
  gradloom_metrics read = {};
  EXPECT_EQ(outcome(gradloom_trainer_evaluate(first.get(), data_.get(), &saved)), "");
  EXPECT_EQ(outcome(gradloom_trainer_evaluate(trainer().get(), data_.get(), &read)), "");
  EXPECT_EQ(read.loss, saved.loss);
  std::filesystem::remove_all(folder);
}

TEST_F(CApi, RefusesAnOptionThatWouldHaveNoEffect) {
  gradloom_arrays* outputs = nullptr;
  gradloom_trainer* stepper = nullptr;
  gradloom_executor* executor = nullptr;
  gradloom_dataset* data = nullptr;
  EXPECT_EQ(outcome(gradloom_predict(model_.get(), data_.get(), &options_, &outputs)),
            "2: the option loss does not apply here");
  options_.checkpoint = "saved";
  EXPECT_EQ(outcome(gradloom_trainer_new(model_.get(), &options_, &stepper)),
            "2: the option checkpoint does not apply here");

  gradloom_options_init(&options_, sizeof options_);
  options_.lora = 4;
  EXPECT_EQ(outcome(gradloom_executor_new(model_.get(), nullptr, nullptr, &options_, &executor)),
            "2: the option lora does not apply here");
  options_.label_smoothing = 0.1;
  EXPECT_EQ(outcome(gradloom_train(model_.get(), data_.get(), nullptr, &options_)), "2: label_smoothing needs loss");

  gradloom_data_options reading;
  gradloom_data_options_init(&reading, sizeof reading);
  const double mean = 0.5;
  reading.mean = &mean;
  EXPECT_THAT(outcome(gradloom_dataset_read("photos", model_.get(), nullptr, &reading, &data)),
              testing::HasSubstr("need `channel_count`"));
}

TEST_F(CApi, TurnsMuonsNesterovOff) {
  options_.optimizer = "muon";
  const double usual = loss_after(trainer().get(), 3);
  const std::array named = {"no-nesterov", static_cast<const char*>(nullptr)};
  options_.named = named.data();
  EXPECT_NE(loss_after(trainer().get(), 3), usual);
}

TEST_F(CApi, NamesAMistakeAmongTheNamedOptions) {
  gradloom_trainer* none = nullptr;
  for (const auto& [text, message] :
       {std::pair("learning-rate=1", "2: there is no option learning_rate; did you mean lr?"),
        {"warmup=soon", "2: warmup cannot be 'soon'; expected a whole number"},
        {"lr=1", "2: lr is given twice"}}) {
    const std::array named = {text, static_cast<const char*>(nullptr)};
    options_.named = named.data();
    EXPECT_EQ(outcome(gradloom_trainer_new(model_.get(), &options_, &none)), message);
  }
}

TEST_F(CApi, Plans) {
  const auto result = made(gradloom_arrays_free, gradloom_plan, model_.get(), data_.get(), nullptr, &options_);
  gradloom_array json = {};
  ASSERT_EQ(outcome(gradloom_arrays_get(result.get(), "json", &json)), "");
  EXPECT_THAT(std::string(static_cast<const char*>(json.data), json.shape[0]), testing::HasSubstr("second.weight"));
}

TEST_F(CApi, SharesDlpackTensorsAndReleasesThemOnce) {
  auto weights = made(gradloom_arrays_free, gradloom_trainer_weights, trainer().get());
  DLManagedTensorVersioned* tensor = nullptr;
  ASSERT_EQ(outcome(gradloom_arrays_get_dlpack(weights.get(), "second.weight", &tensor)), "");
  weights.reset();
  EXPECT_THAT(std::span(tensor->dl_tensor.strides, 2), testing::ElementsAre(16, 1));
  tensor->dl_tensor.strides[0] = 17;
  EXPECT_THAT(outcome(gradloom_arrays_set_dlpack(batch_.get(), "w", tensor)), testing::HasSubstr("contiguous"));
  tensor->dl_tensor.strides[0] = 16;
  ASSERT_EQ(outcome(gradloom_arrays_set_dlpack(batch_.get(), "w", tensor)), "");
  gradloom_array array = {};
  ASSERT_EQ(outcome(gradloom_arrays_get(batch_.get(), "w", &array)), "");
  EXPECT_EQ(array.data, tensor->dl_tensor.data);
  EXPECT_EQ(*static_cast<float*>(array.data), values_of(classifier().weights().at("second.weight"))[0]);
}

TEST_F(CApi, RunsForwardAndBackward) {
  const auto inputs = made(gradloom_arrays_free, gradloom_arrays_new);
  gradloom_array array = {};
  EXPECT_EQ(outcome(gradloom_arrays_get(batch_.get(), "x", &array)), "");
  EXPECT_EQ(outcome(gradloom_arrays_set(inputs.get(), &array)), "");
  gradloom_binding binding;
  gradloom_binding_init(&binding, sizeof binding);
  binding.arguments = inputs.get();
  const auto executor = made(gradloom_executor_free, gradloom_executor_new, model_.get(), &binding, nullptr, nullptr);
  const auto outputs = made(gradloom_arrays_free, gradloom_executor_buffers, executor.get(), GRADLOOM_OUTPUTS);
  EXPECT_THAT(outcome(gradloom_executor_backward(executor.get(), outputs.get())),
              testing::StartsWith("2: backward needs a forward"));
  EXPECT_EQ(outcome(gradloom_executor_forward(executor.get(), true)), "");
  EXPECT_EQ(outcome(gradloom_executor_backward(executor.get(), outputs.get())), "");

  Executor expected(Model(file_), {.arguments = {{"x", arrays_.at("x")}}});
  const Floats gradient = values_of(expected.backward(expected.forward(Executor::Mode::kTraining)).at("second.bias"));
  const auto gradients = made(gradloom_arrays_free, gradloom_executor_buffers, executor.get(), GRADLOOM_GRADIENTS);
  ASSERT_EQ(outcome(gradloom_arrays_get(gradients.get(), "second.bias", &array)), "");
  EXPECT_EQ(values_of(Tensor::borrow({4}, static_cast<float*>(array.data))), gradient);
}

TEST_F(CApi, LetsThreadsShareAModelAndItsData) {
  const double expected = loss_after(trainer().get(), 3);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] {
      EXPECT_EQ(loss_after(trainer().get(), 3), expected);
      EXPECT_EQ(
          gradloom_arrays_count(made(gradloom_arrays_free, gradloom_predict, model_.get(), data_.get(), nullptr).get()),
          1);
    });
  }
}

TEST_F(CApi, LetsATrainerMoveBetweenThreadsButServeOneAtATime) {
  const auto shared = trainer();
  std::atomic<int> steps = 0;
  const auto try_steps = [&] {
    for (int i = 0; i < 10; ++i) {
      const std::string result = outcome(gradloom_trainer_step(shared.get(), batch_.get(), nullptr));
      EXPECT_THAT(result, testing::AnyOf("", testing::StartsWith("2: the trainer is in use")));
      steps += result.empty() ? 1 : 0;
    }
  };
  {
    const std::array threads = {std::jthread(try_steps), std::jthread(try_steps)};
  }
  EXPECT_EQ(loss_after(shared.get(), 1), loss_after(trainer().get(), steps + 1));
}

TEST_F(CApi, TrainsOnSeveralRanksAsOnOne) {
  const auto last_loss = [&](const char* layout) {
    const auto model = made(gradloom_model_free, gradloom_trainer_model, trainer().get());
    double loss = 0;
    gradloom_options options = options_;
    options.steps = 4;
    options.micro_batches = 2;
    options.parallel = layout;
    options.zero = 2;
    options.context = &loss;
    options.on_step = [](void* last, const gradloom_progress* progress) {
      *static_cast<double*>(last) = progress->loss;
    };
    EXPECT_EQ(outcome(gradloom_train(model.get(), data_.get(), nullptr, &options)), "");
    return loss;
  };
  const double expected = last_loss(nullptr);
  EXPECT_GT(expected, 0);
  EXPECT_NEAR(last_loss("data=2,pipeline=2"), expected, 1e-5 * expected);
}

TEST_F(CApi, CancelsARunFromAnotherThread) {
  const auto cancellation = made(gradloom_cancellation_free, gradloom_cancellation_new);
  std::atomic<bool> has_started = false;
  options_.steps = INT32_MAX;
  options_.cancellation = cancellation.get();
  options_.context = &has_started;
  options_.on_step = [](void* flag, const gradloom_progress* /*progress*/) {
    *static_cast<std::atomic<bool>*>(flag) = true;
  };
  const std::jthread canceller([&](const std::stop_token& stop) {
    while (!has_started && !stop.stop_requested()) std::this_thread::yield();
    gradloom_cancellation_set(cancellation.get(), true);
  });
  EXPECT_THAT(outcome(gradloom_train(model_.get(), data_.get(), nullptr, &options_)),
              testing::StartsWith("3: training was cancelled"));
}

}  // namespace
}  // namespace gradloom::test
