// What tells one run from another: all that decides which bits it computes.
#pragma once

#include "train/setup.h"

namespace gradloom {

// Each fact as text, under a key such as "option/--lr" or "model/weight/NAME". Checkpoints store these.
using Identity = std::map<std::string, std::string>;

// Marks a run that began under a release which asked no questions. It keeps the choices that its saved weights show.
constexpr const char* kPrecedentKey = "run/precedent";
// Whether the run is such a one, with that key or from before it.
bool is_from_earlier_release(const Identity& identity);

// Of a model that has not been trained yet, since training changes its weights in place.
Identity identify(const onnx::Model& model);
// Of the options, for a run of so many steps.
Identity identify(TrainOptions options, int64_t steps);
// Of a run, from what it was given and what was made of that. `validation` may be empty.
Identity identify(const onnx::Model& model, const Dataset& data, const Dataset& validation, TrainOptions options,
                  const Network& network, const Feed& feed, const TrainingSetup& training);

// That identity, and what the ranks of a run must agree on besides, although it does not change the numbers.
Identity identify_work(const Identity& run, const TrainOptions& options, const TrainingSetup& training,
                       const Network& network, const Dataset& validation);

// Less the facts about the data and how the loop takes it, which a caller with a loop of their own does not share.
Identity without_loop(Identity identity);

// A line for each fact whose key starts with `prefix` and that differs. `wording` takes the fact and its two values.
std::string list_differences(const Identity& saved, const Identity& current, std::string_view prefix,
                             const char* wording);
// Fails, naming the differences, unless the two agree on all the facts whose keys start with `prefix`.
void check_same(const Identity& saved, const Identity& current, std::string_view prefix, std::string_view remedy);

// What the run's data added to the model's metadata, such as the names of its classes.
onnx::Metadata metadata_of(const Identity& identity);

}  // namespace gradloom
