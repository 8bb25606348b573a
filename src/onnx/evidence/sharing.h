// Whether equal tensors, or the uses of one tensor, are one parameter.
#pragma once

#include "onnx/evidence/exporter.h"
#include "onnx/evidence/patterns.h"
#include "onnx/evidence/pytorch.h"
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
  std::map<std::string, std::string> merged_;  // the tensors whose merge is in doubt, with the reasons
};

// All that a model shows of which tensors are one. It holds pointers into the model, so it is stale once nodes change.
class SharingClues {
 public:
  explicit SharingClues(const Model& model)
      : uses(model), roles(model, uses), exporter(model), pytorch(model), model_(model) {}

  // For each use, a text that is the same for those of one layer, which may be called twice. A layer may have several
  // tensors that start as `is_filled` ones do, so those are told apart by their nodes too.
  Names layers_of(const UseList& readers, bool is_filled) const;
  // Whether an Identity is how the TorchScript exporter marks a tensor that it merged with an equal one.
  bool marks_merge(const Use& use) const;
  // Whether such a mark shows that modules were copied, values and all.
  bool has_deep_copies() const;

  const Uses uses;
  const Roles roles;
  const Exporter exporter;
  const PyTorchRecord pytorch;

 private:
  const Model& model_;
  mutable std::optional<bool> has_deep_copies_;
};

}  // namespace gradloom::onnx
