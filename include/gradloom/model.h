#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gradloom/custom.h"

namespace gradloom {

namespace onnx {
struct Model;
}  // namespace onnx

/// An ONNX model and its weights.
class GRADLOOM_API Model {
 public:
  /// An input or an output, as the model declares it.
  struct Port {
    std::string name;
    std::optional<DType> dtype;
    std::optional<Shape> shape;  ///< with kDynamic where a length is left open
  };

  explicit Model(const std::string& path);
  /// From the contents of an ONNX file that has no external data. They are copied.
  explicit Model(std::span<const std::byte> bytes);
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  /// A copy with weights of its own.
  Model clone() const;

  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  std::map<std::string, std::string> metadata() const;
  /// Copies of its initializers, under the names that they have in the file.
  Arrays weights() const;
  /// Any of those. Values are converted to each one's type.
  void set_weights(const Arrays& weights);

  /// Has the nodes of that domain and name computed by the caller. The saved file holds only the nodes.
  void define(CustomOperator op);

  /// The files that belong to it: the model, any external data, and any preprocessor_config.json.
  std::vector<std::string> files() const;

  /// The LoRA factors that training has merged into it, if any.
  const Arrays& adapter() const;
  /// Writes those as a folder that PEFT loads, or as one file if the name ends in .safetensors or .npz.
  void save_adapter(const std::string& path) const;

  /// Writes the model that was read, with the weights that it has now, and with BatchNormalization and Dropout in
  /// inference form. The file appears whole or not at all. External data goes to a file that is named after its
  /// contents, and `notify` is told of older ones, which stay.
  void save(const std::string& path, const std::function<void(const std::string&)>& notify = {}) const;
  /// What `save` would write, with all its data inside. Fails past ONNX's limit of 2 GiB.
  std::vector<std::byte> to_bytes() const;

 private:
  friend struct ModelAccess;
  explicit Model(std::unique_ptr<onnx::Model> model);
  std::unique_ptr<onnx::Model> model_;
};

}  // namespace gradloom
