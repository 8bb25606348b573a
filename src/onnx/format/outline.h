// Parsing a model's file without its weights, which are nearly all of it.
#pragma once

#include "base/os/file.h"
#include "onnx/format/proto.h"

namespace gradloom::onnx {

// Parses all but the raw data of the top-level graph's initializers, and returns where that lies in the file. Nothing
// if the file is malformed or cannot be mapped, and `proto` is then in any state.
std::optional<RawData> parse_outline(const File& file, pb::ModelProto& proto);

}  // namespace gradloom::onnx
