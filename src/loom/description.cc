#include "loom/description.h"

#include <nlohmann/json.hpp>

using Json = nlohmann::json;

template <>
struct nlohmann::adl_serializer<gradloom::Type> {
  static void to_json(Json& json, const gradloom::Type& type) { json = {to_string(type.dtype), type.shape}; }
  static void from_json(const Json& json, gradloom::Type& type) {
    const std::optional<gradloom::DType> dtype = gradloom::parse_dtype(json.at(0).get<std::string>());
    if (!dtype) gradloom::fail("it has an unknown element type");
    type = {*dtype, json.at(1).get<gradloom::Shape>()};
    gradloom::element_count(type.shape);
  }
};

namespace gradloom::loom {

// NOLINTBEGIN(misc-use-internal-linkage): the library finds these by their argument's namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, name, type, sample_axis, allows_nan, most, ignored, is_label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Slot, name, type, is_saved, is_of_batch, is_statistic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call, program, first_sample, fills)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Routine, samples, calls)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Entry, ports, fixed, routines, refusal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Terms, weight, total, count, correct)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Output, port, result)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Description, slots, programs, training, evaluation, prediction, losses, outputs,
                                   seed, shuffles, drops_last, steps, schedule_ends, most_overflows, identity, recipe)
// NOLINTEND(misc-use-internal-linkage)

std::string to_json(const Description& description) {
  try {
    return Json(description).dump();
  } catch (const Json::exception& error) {
    fail("a name is not UTF-8 ({})", error.what());
  }
}

Description description_in(const data::Metadata& metadata) {
  check(metadata.contains(kDescriptionKey), "it has no description");
  try {
    return Json::parse(metadata.at(kDescriptionKey));
  } catch (const Json::exception& error) {
    fail("its description is invalid ({:.200})", error.what());
  }
}

}  // namespace gradloom::loom
