#include "gradloom/runtime.h"

#include <cmath>

#include "base/exclusive.h"
#include "loom/summary.h"

using namespace gradloom;

// NOLINTNEXTLINE(readability-identifier-naming)
struct gradloom_runtime {
  gradloom_runtime(const data::OpenSafetensors& file, int threads) : runner(file, threads) {
    views.reserve(runner.description().training.ports.size());
  }

  loom::Runner runner;
  std::string summary = loom::summary_of(runner);
  std::vector<loom::ArrayView> views;  // kept, so that a step allocates nothing
  std::atomic<bool> is_busy = false;
};

namespace {

// Of a fixed size, so that a failure needs no memory, and a thread's end runs no code of this library.
thread_local std::array<char, 1024> last_message = {};

int32_t failure(int32_t status, const std::exception& error) {
  *fmt::format_to_n(last_message.data(), last_message.size() - 1, "{}", error.what()).out = '\0';
  return status;
}

template <class Work>
int32_t guarded(const Work& work) noexcept {
  try {
    work();
    return GRADLOOM_OK;
  } catch (const UsageError& error) {
    return failure(GRADLOOM_WRONG_CALL, error);
  } catch (const Cancelled& error) {
    return failure(GRADLOOM_CANCELLED, error);
  } catch (const std::bad_alloc& error) {
    return failure(GRADLOOM_OUT_OF_MEMORY, error);
  } catch (const std::exception& error) {
    return failure(GRADLOOM_FAILED, error);
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw UsageError(strf("`{}` is null", name));
  return pointer;
}

template <class Work>
int32_t using_runner(gradloom_runtime* runtime, const Work& work) noexcept {
  return guarded([&] {
    given(runtime, "runtime");
    work(*Exclusive<loom::Runner>(runtime->runner, runtime->is_busy, "runtime"));
  });
}

loom::ArrayViews views_of(const gradloom_array* arrays, size_t count, std::vector<loom::ArrayView>& views) {
  views.clear();
  for (const gradloom_array& array : std::span(count == 0 ? arrays : given(arrays, "arrays"), count)) {
    require(array.dtype >= GRADLOOM_BOOL && array.dtype <= GRADLOOM_F64 && array.rank >= 0 &&
                (array.shape != nullptr || array.rank == 0),
            "the array '{}' has no valid type or shape", given(array.name, "name"));
    require(std::ranges::count(views, array.name, &loom::ArrayView::name) == 0, "there are two arrays named '{}'",
            array.name);
    views.push_back(
        {array.name, static_cast<DType>(array.dtype), {array.shape, static_cast<size_t>(array.rank)}, array.data});
    require(array.data != nullptr || views.back().size() == 0, "the array '{}' has no memory", array.name);
  }
  return views;
}

gradloom_runtime_progress progress_of(const Progress& progress) {
  return {progress.step, progress.loss, progress.learning_rate, progress.seconds, progress.skipped};
}

gradloom_runtime* make_runtime(const data::OpenSafetensors& file, const std::string& name, int threads) {
  return with_context(name, [&] { return new gradloom_runtime(file, threads); });
}

}  // namespace

const char* gradloom_runtime_message(void) { return last_message.data(); }

int32_t gradloom_runtime_load(const char* path, int32_t threads, gradloom_runtime** runtime) {
  return guarded([&] {
    given(runtime, "runtime");
    *runtime = make_runtime(data::open_sealed(std::string(given(path, "path")), loom::kStepFile), path, threads);
  });
}

int32_t gradloom_runtime_load_bytes(const void* bytes, size_t size, int32_t threads, gradloom_runtime** runtime) {
  return guarded([&] {
    given(runtime, "runtime");
    const std::span contents(static_cast<const std::byte*>(given(bytes, "bytes")), size);
    *runtime = make_runtime(data::open_sealed(contents, loom::kStepFile), "the saved step in memory", threads);
  });
}

void gradloom_runtime_free(gradloom_runtime* runtime) { delete runtime; }

const char* gradloom_runtime_description(const gradloom_runtime* runtime) {
  return runtime != nullptr ? runtime->summary.c_str() : "{}";
}

int64_t gradloom_runtime_steps(const gradloom_runtime* runtime) {
  return runtime != nullptr ? runtime->runner.steps() : 0;
}

int32_t gradloom_runtime_step(gradloom_runtime* runtime, const gradloom_array* batch, size_t count,
                              gradloom_runtime_progress* progress) {
  return using_runner(runtime, [&](loom::Runner& runner) {
    const Progress made = runner.step(views_of(batch, count, runtime->views));
    if (progress != nullptr) *progress = progress_of(made);
  });
}

int32_t gradloom_runtime_train(gradloom_runtime* runtime, const gradloom_array* data, size_t count, int64_t steps,
                               void (*on_step)(const gradloom_runtime_progress* progress, void* context),
                               void* context) {
  return using_runner(runtime, [&](loom::Runner& runner) {
    require(steps >= 0 && steps <= INT64_MAX - runner.steps(), "the number of steps is out of range");
    loom::Runner::Loop loop = runner.default_loop();
    loop.last_step = runner.steps() + steps;
    runner.train(views_of(data, count, runtime->views), loop, [&](const Progress& made) {
      const gradloom_runtime_progress progress = progress_of(made);
      if (on_step != nullptr) on_step(&progress, context);
    });
  });
}

int32_t gradloom_runtime_evaluate(gradloom_runtime* runtime, const gradloom_array* data, size_t count, double* loss,
                                  double* accuracy) {
  return using_runner(runtime, [&](loom::Runner& runner) {
    given(loss, "loss");
    const Metrics metrics = runner.evaluate(views_of(data, count, runtime->views));
    *loss = metrics.loss;
    if (accuracy != nullptr) *accuracy = metrics.accuracy.value_or(NAN);
  });
}

int32_t gradloom_runtime_predict(gradloom_runtime* runtime, const gradloom_array* inputs, size_t input_count,
                                 const gradloom_array* outputs, size_t output_count) {
  return using_runner(runtime, [&](loom::Runner& runner) {
    std::vector<loom::ArrayView> results;
    runner.predict(views_of(inputs, input_count, runtime->views), views_of(outputs, output_count, results));
  });
}

size_t gradloom_runtime_weight_count(const gradloom_runtime* runtime) {
  return runtime != nullptr ? runtime->runner.weights().size() : 0;
}

int32_t gradloom_runtime_weight(gradloom_runtime* runtime, size_t index, gradloom_array* weight) {
  return using_runner(runtime, [&](const loom::Runner& runner) {
    require(index < runner.weights().size(), "there is no weight {}: there are {}", index, runner.weights().size());
    const auto& [name, tensor] = runner.weights()[index];
    *given(weight, "weight") = {name.c_str(), static_cast<int32_t>(tensor.dtype()),
                                static_cast<int32_t>(tensor.shape().size()), tensor.shape().data(),
                                Tensor(tensor).data()};
  });
}

int32_t gradloom_runtime_set_weights(gradloom_runtime* runtime, const gradloom_array* weights, size_t count) {
  return using_runner(runtime,
                      [&](loom::Runner& runner) { runner.set_weights(views_of(weights, count, runtime->views)); });
}

int32_t gradloom_runtime_save_checkpoint(gradloom_runtime* runtime, const char* path) {
  return using_runner(runtime, [&](loom::Runner& runner) { runner.save_checkpoint(given(path, "path")); });
}

int32_t gradloom_runtime_load_checkpoint(gradloom_runtime* runtime, const char* path) {
  return using_runner(runtime, [&](loom::Runner& runner) { runner.load_checkpoint(given(path, "path")); });
}

void gradloom_runtime_cancel(gradloom_runtime* runtime) {
  if (runtime != nullptr) runtime->runner.is_cancelled = true;
}
