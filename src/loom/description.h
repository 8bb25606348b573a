// What a saved step holds beside its tensors and its graphs. docs/shipping.md has the file's format.
#pragma once

#include "ir/graph.h"
#include "store/sealed.h"

namespace gradloom::loom {

constexpr data::FileKind kStepFile = {"saved step", "gradloom_step", "1"};

// A graph's inputs are named after what they are, as the file's arrays are.
constexpr std::string_view kBatchPrefix = "batch/", kStatePrefix = "state/", kConstantPrefix = "constant/";
constexpr std::string_view kProgramPrefix = "program/", kAdapterPrefix = "adapter/";

// An array that the caller gives or gets.
struct Port {
  std::string name;
  Type type;                // of one sample, or of all of it if it has none
  int64_t sample_axis = 0;  // in the caller's array; negative if it has none
  bool allows_nan = false;
  // A target lies from 0 to `most`, or is `ignored`. It is negative for other arrays.
  int64_t most = -1;
  int64_t ignored = 0;
  bool is_label = false;

  bool has_samples() const { return sample_axis >= 0; }
  // As a graph has it, with the samples first.
  Type type_for(int64_t samples) const {
    return {type.dtype, has_samples() ? chain(Shape{samples}, type.shape) : type.shape};
  }
};

// A tensor of the state. It starts as the file's array of its name, or else as zeros.
struct Slot {
  std::string name;
  Type type;
  bool is_saved = false;      // in a checkpoint
  bool is_of_batch = false;   // a sum over one batch's parts
  bool is_statistic = false;  // it changes in the forward pass, which may then fail
};

struct Call {
  int64_t program = 0;
  int64_t first_sample = 0;
  std::map<std::string, int64_t> fills;  // slots that are set first
};

// All the work on one batch.
struct Routine {
  int64_t samples = 0;
  std::vector<Call> calls;
};

// Training, evaluation or prediction.
struct Entry {
  std::vector<Port> ports;
  std::vector<std::string> fixed;  // the model's other inputs, which have been given their defaults
  std::vector<Routine> routines;
  std::string refusal;  // why there are none
};

// Of one loss, as positions among an evaluation's results.
struct Terms {
  double weight = 1;
  int64_t total = 0;
  int64_t count = 0;
  int64_t correct = -1;  // the count of predictions follows it
};

struct Output {
  Port port;
  int64_t result = 0;
};

// For each of a graph's last outputs, the input that it is the next value of. The others are its results.
using Updates = Ints;

struct Description {
  std::vector<Slot> slots;
  std::vector<Updates> programs;
  // A step's results are its loss and its rate, and with loss scaling its scale and whether it was skipped.
  Entry training, evaluation, prediction;
  std::vector<Terms> losses;
  std::vector<Output> outputs;

  std::uint64_t seed = 0;
  bool shuffles = true;
  bool drops_last = false;
  int64_t steps = 0;  // of the run that was compiled
  bool schedule_ends = false;
  int64_t most_overflows = 0;  // in a row
  data::Metadata identity;     // for checkpoints
  std::string recipe;          // the model's `gradloom.data`
};

constexpr const char* kDescriptionKey = "step";

std::string to_json(const Description& description);
Description description_in(const data::Metadata& metadata);

}  // namespace gradloom::loom
