// Text in and out of a language model.

#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

gradloom_error* gradloom_generate(const gradloom_model* model, const char* prompt, const gradloom_options* options,
                                  void (*on_text)(void* context, const char* text), gradloom_arrays** result) {
  return produce(result, [&] {
    const auto tell = [&](const std::string& more) {
      if (on_text != nullptr) on_text(options != nullptr ? options->context : nullptr, more.c_str());
    };
    const auto made =
        std::make_shared<Generated>(generate(given(model, "model").model, text(prompt, "prompt"),
                                             request_of(options, kGenerateCall).generate_options(), tell));
    return Arrays{{"text", Tensor(DType::kU8, {std::ssize(made->text) + 1}, {made, made->text.data()})},
                  {"ids", Tensor(DType::kI64, {std::ssize(made->ids)}, {made, made->ids.data()})}};
  });
}

gradloom_error* gradloom_tokenize(const char* tokenizer, const char* data, const char* out,
                                  const gradloom_options* options, const gradloom_data_options* data_options) {
  return guarded([&] {
    DataOptions ours =
        data_options_of(options, data_options != nullptr ? initialized(*data_options) : gradloom_data_options());
    ours.text.tokenizer = text(tokenizer, "tokenizer");
    write_tokens(text(out, "out"), text(data, "data"), ours);
  });
}
