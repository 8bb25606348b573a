#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gradloom/tensor.h"

namespace gradloom {

namespace onnx {
struct Model;
}  // namespace onnx

/// An ONNX model and its weights.
class Model {
 public:
  explicit Model(const std::string& path);
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  /// The files that it was read from: the model, and any external data.
  std::vector<std::string> files() const;

  /// The LoRA factors that training has merged into it, if any.
  const Arrays& adapter() const;

  /// Writes the model that was read, with the weights that it has now, and with BatchNormalization and Dropout in
  /// inference form. The file appears whole or not at all.
  void save(const std::string& path) const;

 private:
  friend struct ModelAccess;
  std::unique_ptr<onnx::Model> model_;
};

}  // namespace gradloom
