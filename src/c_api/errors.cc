#include "handles.h"

using namespace gradloom;

namespace {

// Its message fits in the string itself, so it needs no memory.
gradloom_error* out_of_memory() noexcept {
  static gradloom_error error = {GRADLOOM_OUT_OF_MEMORY, "out of memory"};
  return &error;
}

gradloom_error* with_questions(const OpenQuestions& open) {
  auto error = std::make_unique<gradloom_error>(gradloom_error{GRADLOOM_WRONG_CALL, open.what(), open.questions()});
  const auto list_of = [&](const std::vector<std::string>& texts) {
    std::vector<const char*>& list = error->lists.emplace_back();
    for (const std::string& text : texts) list.push_back(text.c_str());
    list.push_back(nullptr);
    return list.data();
  };
  for (const auto& [text, tensors, options] : error->questions) {
    error->views.push_back({text.c_str(), list_of(tensors), list_of(options)});
  }
  return error.release();
}

gradloom_error* make_error() {
  try {
    throw;
  } catch (const OpenQuestions& open) {
    return with_questions(open);
  } catch (const UsageError& error) {
    return new gradloom_error{GRADLOOM_WRONG_CALL, error.what()};
  } catch (const Cancelled& error) {
    return new gradloom_error{GRADLOOM_CANCELLED, error.what()};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& error) {
    return new gradloom_error{GRADLOOM_FAILED, error.what()};
  } catch (...) {
    return new gradloom_error{GRADLOOM_FAILED, "a callback threw an exception"};
  }
}

}  // namespace

gradloom_error* c_api::current_error() noexcept {
  try {
    return make_error();
  } catch (...) {
    return out_of_memory();
  }
}

const char* gradloom_version() { return version(); }

int32_t gradloom_error_status(const gradloom_error* error) { return error != nullptr ? error->status : GRADLOOM_OK; }
const char* gradloom_error_message(const gradloom_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

size_t gradloom_error_question_count(const gradloom_error* error) { return error != nullptr ? error->views.size() : 0; }
const gradloom_question* gradloom_error_question(const gradloom_error* error, size_t index) {
  return index < gradloom_error_question_count(error) ? &error->views[index] : nullptr;
}

void gradloom_error_free(gradloom_error* error) {
  if (error != out_of_memory()) delete error;
}

gradloom_error* gradloom_cancellation_new(gradloom_cancellation** cancellation) {
  return c_api::produce(cancellation, [] { return gradloom_cancellation(); });
}

void gradloom_cancellation_set(gradloom_cancellation* cancellation, bool is_cancelled) {
  if (cancellation != nullptr) *cancellation->is_cancelled = is_cancelled;
}

void gradloom_cancellation_free(gradloom_cancellation* cancellation) { delete cancellation; }
