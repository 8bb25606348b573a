// The metadata that gradloom puts in a model, and what marks the models that it writes.
#pragma once

#include <cstdint>

namespace gradloom::onnx {

// In the metadata of a Constant that was made dense: what the file calls its attribute.
constexpr const char* kStoredAsKey = "gradloom.stored_as";
// In a node's metadata: its stage of a pipeline, which becomes its placement.
constexpr const char* kStageKey = "gradloom.stage";
// In a parameter's metadata: the axis along which tensor ranks split it.
constexpr const char* kShardAxisKey = "gradloom.shard_axis";
// In an initializer's metadata: the tensor of the file that held it together with others, because they were equal.
constexpr const char* kMergedIntoKey = "gradloom.merged_into";
// In a node's metadata: the tensor whose node in the file it helps to replace.
constexpr const char* kReplacesKey = "gradloom.replaces";
// The metadata of each node of a low-rank branch, or of a bias that was put back, names, under this key, the tensor
// that the branch is added to. The last node makes that tensor, from the layer's own result, which is its first input,
// and the branch's.
constexpr const char* kBranchOf = "gradloom.branch_of";
// In the metadata of a node that is written after the file's own. The model's outputs are then declared anew.
constexpr const char* kAppendedKey = "gradloom.appended";

// The first opset in which the trigonometric and window operators take bf16, and the IR version that goes with it.
constexpr int64_t kEmittedOpset = 22;
constexpr int64_t kEmittedIrVersion = 10;

constexpr const char* kEmittedProducer = "gradloom";
// In the model's metadata. The version changes when the meaning of gradloom's metadata does.
constexpr const char* kFormatKey = "gradloom.format";
constexpr const char* kFormatVersion = "1";
// In each node's metadata: "forward", "loss", "backward" and so on.
constexpr const char* kRoleKey = "gradloom.role";
// In a training step's metadata: a JSON object that gives for each input of the state the output that is its next
// value; the output that is the loss; and the bool on which Where nodes choose the training form or the inference form.
constexpr const char* kStateKey = "gradloom.state";
constexpr const char* kLossKey = "gradloom.loss";
constexpr const char* kSwitchKey = "gradloom.switch";
// Each output of a training step has a role too. One that is the next value of a running statistic gives its name here.
constexpr const char* kStatisticKey = "gradloom.statistic";

}  // namespace gradloom::onnx
