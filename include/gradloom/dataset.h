#pragma once

#include "gradloom/tensor.h"

namespace gradloom {

/// Samples, as arrays by name. A name is an input of the model or a loss's target, and axis 0 counts the samples.
class Dataset {
 public:
  Dataset() = default;
  Dataset(Arrays arrays) : arrays_(std::move(arrays)) {}  // NOLINT(*-explicit-*)

  bool empty() const { return arrays_.empty(); }
  std::vector<std::string> names() const;
  /// What the target's classes are called, in order, if the data names them.
  const std::vector<std::string>& classes() const { return classes_; }
  /// What a model that is trained on it keeps in its metadata, so that later data can be read alike.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

 private:
  friend struct DatasetAccess;
  Arrays arrays_;
  std::vector<std::string> classes_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace gradloom
