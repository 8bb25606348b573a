// Whether equal tensors, or the uses of one tensor, are one parameter.
#pragma once

#include "onnx/evidence/exporter.h"
#include "onnx/evidence/patterns.h"
#include "onnx/evidence/restore.h"
#include "onnx/evidence/roles.h"

namespace gradloom::onnx {

constexpr bool kShared = true;
constexpr bool kSeparate = false;

// Settles each case, and keeps those that stay open to ask about them together.
class Sharing {
 public:
  Sharing(const Tuning& tuning, const Precedent& precedent, Inquiry& inquiry)
      : tuning_(tuning), precedent_(precedent), inquiry_(inquiry) {}

  // In the file they are one tensor, which stays so while that is in doubt. `part` is what the other would be called.
  bool stays_merged(const Parameter& whole, const std::string& part, const Evidence<bool>& evidence);
  // In the file they are two, and stay so while that is in doubt.
  bool is_copy(const Parameter& original, const Parameter& copy, const Evidence<bool>& evidence);
  void ask(const Model& model);

 private:
  std::optional<bool> option_for(const Parameter& first, const Parameter& second) const;
  std::optional<bool> was_shared(const Parameter& first, const std::string& second, const Parameter& matched) const;

  const Tuning& tuning_;
  const Precedent& precedent_;
  Inquiry& inquiry_;
  std::map<std::string, std::string> merged_;  // the open cases of the first kind, with their reasons
};

// Tells whether two uses of equal values belong to one layer that is called twice.
class LayerNames {
 public:
  LayerNames(const Model& model, const Uses& uses, const Roles& roles, const Exporter& exporter)
      : model_(model), uses_(uses), roles_(roles), exporter_(exporter) {}

  // For each use, a text that is the same for those of one layer. A layer may have several tensors that start as
  // `is_filled` ones do, so those are told apart by their nodes too.
  Names of(const UseList& uses, bool is_filled) const;
  // Whether an Identity is how the TorchScript exporter marks a tensor that it merged with an equal one.
  bool marks_merge(const Use& use) const;
  // Whether such a mark shows that modules were copied, values and all.
  bool has_deep_copies() const;

 private:
  const Model& model_;
  const Uses& uses_;
  const Roles& roles_;
  const Exporter& exporter_;
  mutable std::optional<bool> has_deep_copies_;
};

}  // namespace gradloom::onnx
