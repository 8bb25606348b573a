// Models and data sets.
#include "handles.h"

using namespace gradloom;
using namespace gradloom::c_api;

namespace {

gradloom_array port_at(const std::vector<Model::Port>& ports, size_t index) {
  if (index >= ports.size()) throw UsageError("the index " + std::to_string(index) + " is out of range");
  const auto& [name, dtype, shape] = ports[index];
  return {name.c_str(), dtype ? static_cast<int32_t>(*dtype) : -1, shape ? static_cast<int32_t>(shape->size()) : -1,
          shape ? shape->data() : nullptr, nullptr};
}

}  // namespace

gradloom_error* gradloom_model_load(const char* path, gradloom_model** model) {
  return produce(model, [&] { return Model(text(path, "path")); });
}

gradloom_error* gradloom_model_from_bytes(const void* bytes, size_t count, gradloom_model** model) {
  return produce(model, [&] { return Model(std::span(&given(static_cast<const std::byte*>(bytes), "bytes"), count)); });
}

void gradloom_model_free(gradloom_model* model) { delete model; }

gradloom_error* gradloom_model_save(const gradloom_model* model, const char* path) {
  return guarded([&] { given(model, "model").model.save(text(path, "path")); });
}

gradloom_error* gradloom_model_save_adapter(const gradloom_model* model, const char* path) {
  return guarded([&] { given(model, "model").model.save_adapter(text(path, "path")); });
}

gradloom_error* gradloom_model_to_bytes(const gradloom_model* model, gradloom_arrays** bytes) {
  return produce(bytes, [&] {
    const auto file = std::make_shared<std::vector<std::byte>>(given(model, "model").model.to_bytes());
    return Arrays{{"model", Tensor(DType::kU8, {std::ssize(*file)}, {file, file->data()})}};
  });
}

size_t gradloom_model_input_count(const gradloom_model* model) { return model != nullptr ? model->inputs.size() : 0; }
size_t gradloom_model_output_count(const gradloom_model* model) { return model != nullptr ? model->outputs.size() : 0; }

gradloom_error* gradloom_model_input(const gradloom_model* model, size_t index, gradloom_array* port) {
  return guarded([&] { given(port, "port") = port_at(given(model, "model").inputs, index); });
}

gradloom_error* gradloom_model_output(const gradloom_model* model, size_t index, gradloom_array* port) {
  return guarded([&] { given(port, "port") = port_at(given(model, "model").outputs, index); });
}

gradloom_error* gradloom_dataset_from_arrays(const gradloom_arrays* arrays, gradloom_dataset** data) {
  return produce(data, [&] { return Dataset(given(arrays, "arrays").arrays); });
}

gradloom_error* gradloom_dataset_read(const char* path, const gradloom_model* model, const gradloom_options* options,
                                      const gradloom_data_options* data_options, gradloom_dataset** data) {
  return produce(data, [&] {
    const gradloom_data_options theirs = data_options != nullptr ? initialized(*data_options) : gradloom_data_options();
    const DataOptions ours = data_options_of(options, theirs);
    std::vector<DataSource> sources = {
        {.path = text(path, "path"), .holds_tokens = ours.tokens.sequence_length.has_value()}};
    if (theirs.masks != nullptr) sources.push_back({theirs.masks, "target"});
    return read_dataset(sources, given(model, "model").model, ours);
  });
}

void gradloom_dataset_free(gradloom_dataset* data) { delete data; }
