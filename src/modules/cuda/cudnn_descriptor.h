// cuDNN's graph interface has one kind of object: a descriptor, which is given attributes and then finalised.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <span>

#include "base/shape.h"

namespace gradloom::cuda {

void check_cudnn(cudnnStatus_t status);
// False if cuDNN does not support what it was asked for. Fails on any other error.
bool is_supported(cudnnStatus_t status);

// Copies share the object.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Kind = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set_all(Name name, Kind kind, std::span<const T> values) {
    return set_bytes(name, kind, std::ssize(values), std::as_bytes(values));
  }
  template <class T>
  Descriptor& set(Name name, Kind kind, const T& value) {
    return set_all(name, kind, std::span(&value, 1));
  }
  Descriptor& set(Name name, int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Name name, const Ints& values) { return set_all<int64_t>(name, CUDNN_TYPE_INT64, values); }
  Descriptor& set(Name name, cudnnDataType_t type) { return set(name, CUDNN_TYPE_DATA_TYPE, type); }
  Descriptor& set(Name name, const Descriptor& part) { return set(name, std::vector{part}); }
  Descriptor& set(Name name, const std::vector<Descriptor>& parts);

  cudnnStatus_t try_finalize() { return cudnnBackendFinalize(get()); }
  Descriptor finalize() {
    check_cudnn(try_finalize());
    return *this;
  }

  // Up to `most` of an attribute's values.
  template <class T>
  std::vector<T> values(Name name, Kind kind, int64_t most = 1) const {
    std::vector<T> values(most);
    int64_t count = 0;
    check_cudnn(cudnnBackendGetAttribute(get(), name, kind, most, &count, values.data()));
    values.resize(std::min(count, most));
    return values;
  }
  // The descriptors, of this type, that an attribute lists. None if cuDNN does not support the question.
  std::vector<Descriptor> parts(Name name, cudnnBackendDescriptorType_t type, int64_t count) const;
  int64_t count_parts(Name name) const;

  cudnnBackendDescriptor_t get() const { return shared_->object.get(); }
  // All that it and its parts were given. Equal contents describe the same thing.
  const std::string& contents() const { return shared_->contents; }

 private:
  struct Shared {
    std::vector<Descriptor> parts;  // which must outlive the object
    std::shared_ptr<void> object;
    std::string contents;
  };

  Descriptor& set_bytes(Name name, Kind kind, int64_t count, std::span<const std::byte> bytes);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace gradloom::cuda
