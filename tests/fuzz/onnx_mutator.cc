// Changes a model field by field. Most changes to its bytes would get no further than protobuf's parser.
#include <onnx/onnx_pb.h>

#include <array>
#include <cmath>
#include <random>

#include "onnx/import/operators.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" size_t LLVMFuzzerMutate(char* bytes, size_t size, size_t capacity);
extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t capacity, unsigned seed);
extern "C" size_t LLVMFuzzerCustomCrossOver(const char* first, size_t first_size, const char* second,
                                            size_t second_size, char* bytes, size_t capacity, unsigned seed);
// NOLINTEND(readability-identifier-naming)

namespace {

using ONNX_NAMESPACE::ModelProto;
using ONNX_NAMESPACE::NodeProto;
using ONNX_NAMESPACE::TensorProto;
using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Where a value is held. A field that is not repeated has the index -1.
struct Place {
  Message* message;
  const Field* field;
  int index;

  const google::protobuf::Reflection& access() const { return *message->GetReflection(); }
  Message& child() const {
    return index < 0 ? *access().MutableMessage(message, field)
                     : *access().MutableRepeatedMessage(message, field, index);
  }
  int64_t integer() const {
    return index < 0 ? access().GetInt64(*message, field) : access().GetRepeatedInt64(*message, field, index);
  }
  std::string text() const {
    return index < 0 ? access().GetString(*message, field) : access().GetRepeatedString(*message, field, index);
  }
};

// A long list counts as a few values, or a tensor's elements would get nearly all the changes.
void collect(Message& message, std::vector<Place>& places) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const Field* field : fields) {
    const bool nests = field->cpp_type() == Field::CPPTYPE_MESSAGE;
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
    for (int i = 0; i < (nests ? count : std::min(count, 8)); ++i) {
      places.push_back({&message, field, field->is_repeated() ? i : -1});
      if (nests) collect(places.back().child(), places);
    }
  }
}

std::vector<Place> places_in(Message& message) {
  std::vector<Place> places;
  collect(message, places);
  return places;
}

// Gives a tensor as many elements as its shape asks for, if those are few.
void refill(TensorProto& tensor) {
  double count = 1;
  for (const int64_t length : tensor.dims()) count *= static_cast<double>(length);
  if (std::isnan(count) || count < 0 || count > 256) return;
  const int size = static_cast<int>(count);
  switch (tensor.data_type()) {
    case TensorProto::FLOAT: return tensor.mutable_float_data()->resize(size, 1);
    case TensorProto::DOUBLE: return tensor.mutable_double_data()->resize(size, 1);
    case TensorProto::INT64: return tensor.mutable_int64_data()->resize(size, 1);
    default: return tensor.mutable_int32_data()->resize(size, 1);
  }
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  bool one_in(size_t count) { return below(count) == 0; }

  // Messages and strings are taken from `donor`.
  void mutate(ModelProto& model, ModelProto donor) {
    const std::vector<Place> places = places_in(model);
    if (places.empty()) return;
    donated_ = places_in(donor);
    Place place = any_of(places);
    if (place.field->cpp_type() == Field::CPPTYPE_INT64 && one_in(2)) return replace_all(places, place.integer());
    if (one_in(8)) return remove(place);
    if (one_in(8)) {
      const auto* kind = place.message->GetDescriptor();
      place.field = kind->field(below(kind->field_count()));
      place.index = -1;
    }
    const bool appends = place.field->is_repeated() && (place.index < 0 || one_in(4));
    write(place, appends);
    repair(place);
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  template <class List>
  List::value_type any_of(const List& list) {
    return list[below(list.size())];
  }

  int64_t integer() {
    if (!one_in(3)) return static_cast<int64_t>(below(one_in(4) ? 32 : 8)) - 2;
    const auto edge = (uint64_t{1} << any_of(std::array{6, 12, 16, 20, 31, 32, 39, 40, 62, 63})) - below(2);
    return static_cast<int64_t>(one_in(4) ? -edge : edge);
  }

  float number() {
    return one_in(2) ? static_cast<float>(integer())
                     : any_of(std::array{NAN, INFINITY, -INFINITY, 0.5F, -0.5F, 1e-6F, 1e-40F, 3e38F});
  }

  // One of the donor's values that suits the field, if it has any.
  template <class Suits>
  std::optional<Place> donated(const Suits& suits) {
    std::vector<Place> places;
    std::ranges::copy_if(donated_, std::back_inserter(places), [&](const Place& place) { return suits(*place.field); });
    return places.empty() ? std::nullopt : std::optional(any_of(places));
  }

  std::string text(const Field& field) {
    const bool is_any = one_in(2);
    const std::optional<Place> source =
        donated([&](const Field& other) { return is_any ? other.type() == field.type() : &other == &field; });
    std::string text = source ? source->text() : "";
    if (!one_in(4)) return text;
    const size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
    return one_in(4) ? "" : text;
  }

  void rename_operator(NodeProto& node) {
    const auto& row = any_of(gradloom::onnx::all_operators());
    node.set_domain(std::string(row.domain));
    node.set_op_type(std::string(row.name));
  }

  void repair(const Place& place) {
    if (place.message->GetDescriptor() == TensorProto::descriptor() && !one_in(8)) {
      refill(static_cast<TensorProto&>(*place.message));
    }
  }

  // Lengths that have to agree get past an operator's checks only if they change together.
  void replace_all(const std::vector<Place>& places, int64_t old_value) {
    const int64_t value = integer();
    for (const Place& place : places) {
      const auto& [message, field, index] = place;
      if (field->cpp_type() != Field::CPPTYPE_INT64 || place.integer() != old_value || one_in(8)) continue;
      index < 0 ? place.access().SetInt64(message, field, value)
                : place.access().SetRepeatedInt64(message, field, index, value);
    }
    for (const Place& place : places) repair(place);
  }

  static void remove(const Place& place) {
    const auto& [message, field, index] = place;
    if (index < 0) return place.access().ClearField(message, field);
    place.access().SwapElements(message, field, index, place.access().FieldSize(*message, field) - 1);
    place.access().RemoveLast(message, field);
  }

  void write(const Place& place, bool appends) {
    const auto& [message, field, index] = place;
    const auto& access = place.access();
#define GRADLOOM_WRITE(Kind, value)                     \
  appends     ? access.Add##Kind(message, field, value) \
  : index < 0 ? access.Set##Kind(message, field, value) \
              : access.SetRepeated##Kind(message, field, index, value)
    if (field->name() == "op_type") return rename_operator(static_cast<NodeProto&>(*message));
    switch (field->cpp_type()) {
      case Field::CPPTYPE_INT32: return GRADLOOM_WRITE(Int32, static_cast<int32_t>(integer()));
      case Field::CPPTYPE_INT64: return GRADLOOM_WRITE(Int64, integer());
      case Field::CPPTYPE_UINT64: return GRADLOOM_WRITE(UInt64, integer());
      case Field::CPPTYPE_FLOAT: return GRADLOOM_WRITE(Float, number());
      case Field::CPPTYPE_DOUBLE: return GRADLOOM_WRITE(Double, number());
      case Field::CPPTYPE_STRING: return GRADLOOM_WRITE(String, text(*field));
      case Field::CPPTYPE_ENUM:
        return GRADLOOM_WRITE(Enum, field->enum_type()->value(below(field->enum_type()->value_count())));
      case Field::CPPTYPE_MESSAGE: {
        Message& child = appends ? *access.AddMessage(message, field) : place.child();
        const auto is_alike = [&](const Field& other) { return other.message_type() == child.GetDescriptor(); };
        if (const std::optional<Place> source = donated(is_alike)) child.CopyFrom(source->child());
        return;
      }
      default: return;  // ONNX has no other kind
    }
#undef GRADLOOM_WRITE
  }

  std::mt19937 random_;
  std::vector<Place> donated_;
};

// Zero, which libFuzzer takes for no change, if it does not fit.
size_t store(const ModelProto& model, char* bytes, size_t capacity) {
  return model.ByteSizeLong() <= capacity && model.SerializeToArray(bytes, capacity) ? model.ByteSizeLong() : 0;
}

}  // namespace

size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t capacity, unsigned seed) {
  Mutator mutator(seed);
  ModelProto model;
  if (mutator.one_in(16) || !model.ParseFromArray(bytes, size)) return LLVMFuzzerMutate(bytes, size, capacity);
  mutator.mutate(model, model);
  return store(model, bytes, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const char* first, size_t first_size, const char* second, size_t second_size,
                                 char* bytes, size_t capacity, unsigned seed) {
  ModelProto model;
  ModelProto donor;
  if (!model.ParseFromArray(first, first_size) || !donor.ParseFromArray(second, second_size)) return 0;
  Mutator(seed).mutate(model, std::move(donor));
  return store(model, bytes, capacity);
}
