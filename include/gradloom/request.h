/// Options by name. The command line, TOML, C and Python all set them through this, and docs/options.md lists them.
#pragma once

#include <set>

#include "gradloom/executor.h"
#include "gradloom/text.h"
#include "gradloom/train.h"

namespace gradloom {

/// What takes options: a command, a call of the library, or one item of --loss or --group. Each is a bit.
enum Use : std::uint32_t {
  kTrainCommand = 1U << 0U,
  kPlanCommand = 1U << 1U,
  kEvalCommand = 1U << 2U,
  kRunCommand = 1U << 3U,
  kGradCommand = 1U << 4U,
  kExportCommand = 1U << 5U,
  kExtractCommand = 1U << 6U,
  kOptCommand = 1U << 7U,
  kTokenizeCommand = 1U << 8U,
  kGenerateCommand = 1U << 9U,
  kTrainCall = 1U << 10U,  ///< `train` and `plan`
  kTrainerCall = 1U << 11U,
  kEvaluateCall = 1U << 12U,
  kPredictCall = 1U << 13U,  ///< `predict` and `run`
  kGradientsCall = 1U << 14U,
  kExecutorCall = 1U << 15U,
  kDatasetCall = 1U << 16U,
  kGenerateCall = 1U << 17U,
  kLossItem = 1U << 18U,
  kGroupItem = 1U << 19U,
  kCompileCommand = 1U << 20U,
};

/// One row of the table of options.
struct Option {
  enum class Type : std::uint8_t { kFlag, kInteger, kNumber, kText };

  std::string name;   ///< as on the command line, without the dashes in front
  std::string alias;  ///< another name that calls may use
  std::string value;  ///< for the help: "N", "FILE", or the choices, as in "fp32|bf16|fp16"
  std::string help;
  std::string section;
  std::string default_value;  ///< empty where the help explains it
  std::uint32_t uses = 0;
  std::vector<std::string> excludes;
  Type type = Type::kText;
  bool is_list = false;  ///< of items between commas
  bool repeats = false;
  bool may_lack_value = false;
  bool shows_negation = false;  ///< every flag has a form that starts with "no-", but most are off anyway
  bool changes_result = false;  ///< so that a resumed run must keep it
};

GRADLOOM_API const std::vector<Option>& all_options();
/// The one of that name among those for any of the `uses`, or null. An underscore may stand for a dash.
GRADLOOM_API const Option* find_option(std::string name, std::uint32_t uses);
/// The end of a message about an option that is unknown there, such as "; did you mean --lr?". It may be empty.
GRADLOOM_API std::string suggest_option(const std::string& name, Use use, const std::string& dashes);

/// What the options ask for.
class GRADLOOM_API Request {
 public:
  explicit Request(Use use) : use_(use) {}

  /// With the value as it is typed, and "true" or "false" for a flag. In a list, "\," is a comma within an
  /// item. Fails with a UsageError.
  void set(const std::string& name, const std::string& text);
  /// The same, for a list whose items may hold commas.
  void set(const std::string& name, const std::vector<std::string>& items);
  bool has(const std::string& name) const { return given_.contains(name); }
  Use use() const { return use_; }
  /// Once all are set: refuses those that contradict each other or would do nothing, and completes the fields below.
  void finish();
  /// Reads the files that --loss-model and --adapter name into `options`, and what --resume needs into `data`.
  void read_files();
  /// An executor's layers are in training form unless an option says otherwise.
  ExecutorOptions executor_options() const;
  GenerateOptions generate_options() const;

  TrainOptions options;
  DataOptions data;

  // What the library's calls get as arguments, and what only the commands do.
  std::vector<std::string> sources;  ///< each is FILE or NAME=FILE
  std::vector<std::string> validation;
  std::optional<double> validation_split;
  std::string tokens;
  std::string prompt;
  std::string loss_model;
  std::string adapter;
  std::vector<std::int64_t> batch_sizes;  ///< for `compile`
  std::vector<std::string> wrt;
  std::vector<std::string> passes;
  std::string out;
  std::string save_adapter;
  std::string html;
  std::string emit;
  std::string log;
  std::string tensorboard;
  bool json = false;
  bool profile = false;
  bool keep_loss = false;

  // What `finish` puts together.
  std::vector<std::vector<std::string>> losses;  ///< each is a kind, and then its own KEY=VALUE
  Loss loss;                                     ///< what all of those start from
  ParameterGroup group;
  GenerateOptions generation;
  bool crops_randomly = false;

 private:
  std::string spelled(std::string name) const;
  void assemble_losses();

  Use use_;
  std::set<std::string> given_;
};

}  // namespace gradloom
