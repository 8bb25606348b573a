#include "onnx/format/outline.h"

#include <google/protobuf/io/coded_stream.h>

#include <climits>
#include <utility>

namespace gradloom::onnx {
namespace {

using google::protobuf::io::CodedInputStream;
using Encoded = std::span<const std::uint8_t>;

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// Reads what stands between a field's tag and its bytes, and returns how many those are. Negative if it is malformed.
int read_field_length(CodedInputStream& input, std::uint32_t wire_type) {
  if (wire_type == kFixed32) return 4;
  if (wire_type == kFixed64) return 8;
  std::uint64_t number = 0;
  if ((wire_type != kVarint && wire_type != kDelimited) || !input.ReadVarint64(&number)) return -1;
  return wire_type == kVarint ? 0 : number <= INT_MAX ? static_cast<int>(number) : -1;
}

// Parses a message, but gives the bytes of one of its fields to `take` instead. In protobuf's encoding, to parse a
// message is to merge its fields in turn.
template <class Take>
bool parse_all_but(int field, Encoded bytes, google::protobuf::MessageLite& message, const Take& take) {
  CodedInputStream input(bytes.data(), static_cast<int>(bytes.size()));
  int merged = 0;
  const auto merge_until = [&](int end) {
    CodedInputStream fields(bytes.data() + merged, end - merged);
    return message.MergeFromCodedStream(&fields) && fields.ConsumedEntireMessage();
  };
  for (int start = 0; start < std::ssize(bytes); start = input.CurrentPosition()) {
    const std::uint32_t tag = input.ReadTag();
    const int length = tag == 0 ? -1 : read_field_length(input, tag % 8);
    if (length < 0 || !input.Skip(length)) return false;
    if (std::cmp_not_equal(tag, 8 * field + kDelimited)) continue;
    if (!merge_until(start) || !take(bytes.subspan(input.CurrentPosition() - length, length))) return false;
    merged = input.CurrentPosition();
  }
  return merge_until(input.CurrentPosition());
}

}  // namespace

std::optional<RawData> parse_outline(const File& file, pb::ModelProto& proto) {
  if (file.size() == 0 || file.size() > INT_MAX) return std::nullopt;
  std::shared_ptr<void> mapping;
  try {
    mapping = file.map(0, file.size());
  } catch (const Error&) {
    return std::nullopt;
  }
  const Encoded whole(static_cast<const std::uint8_t*>(mapping.get()), file.size());
  RawData places;
  const auto parse_initializer = [&](Encoded bytes) {
    pb::TensorProto& tensor = *proto.mutable_graph()->add_initializer();
    return parse_all_but(pb::TensorProto::kRawDataFieldNumber, bytes, tensor, [&](Encoded data) {
      places[&tensor] = {data.data() - whole.data(), std::ssize(data)};
      return true;
    });
  };
  const auto parse_graph = [&](Encoded bytes) {
    return parse_all_but(pb::GraphProto::kInitializerFieldNumber, bytes, *proto.mutable_graph(), parse_initializer);
  };
  if (!parse_all_but(pb::ModelProto::kGraphFieldNumber, whole, proto, parse_graph)) return std::nullopt;
  return places;
}

}  // namespace gradloom::onnx
