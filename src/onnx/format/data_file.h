#pragma once

#include <functional>
#include <list>

#include "base/os/atomic_file.h"
#include "onnx/format/proto.h"

namespace gradloom::onnx {

// The one file that all of a model's external tensors go to. It is named after its contents, so it never replaces what
// another model needs, and the model and its data change in one rename.
class DataFile {
 public:
  // Each tensor starts a page, so that a runtime can map it.
  static constexpr int64_t kPageBytes = 4096;

  explicit DataFile(const std::string& model_path);

  // `value` is called each time that the bytes are needed, so that they need not all be in memory at once.
  void add(pb::TensorProto& proto, std::function<Tensor()> value);
  // Points the tensors at the file, and writes it under a temporary name. With no tensors, there is no file.
  void write();
  void commit();

  // The data files of earlier models that had this one's name.
  Names older_files() const;

 private:
  struct Part {
    pb::TensorProto* proto;
    std::function<Tensor()> value;
    int64_t offset = 0;
    int64_t length = 0;
  };

  // Gives `sink` the file's bytes, in order.
  void emit(const std::function<void(const void*, size_t)>& sink);

  std::string model_name_;
  Names folders_;
  std::vector<Part> parts_;
  std::string name_;
  std::list<AtomicFile> files_;
};

}  // namespace gradloom::onnx
