#include "log.h"

#include <filesystem>
#include <nlohmann/json.hpp>

namespace gradloom::cli {

using Json = nlohmann::ordered_json;

Log::Log(std::string path, const std::vector<std::string>& inputs) : path_(std::move(path)) {
  std::error_code error;
  // A pipe or a terminal is a fine place for a log, and has nothing to lose by being opened now.
  std::filesystem::is_other(path_, error) ? start() : check_output(path_, inputs);
}

void Log::start() {
  if (!file_.is_open()) file_.open(path_);
  if (!file_) throw Error("cannot write " + path_ + ": " + std::generic_category().message(errno));
}

void Log::write(const std::string& line) {
  start();
  file_ << line << '\n' << std::flush;
  start();  // reports a failed write
}

void Log::add_step(const Progress& progress) {
  write(Json({{"step", progress.step},
              {"loss", progress.loss},
              {"lr", progress.learning_rate},
              {"seconds", progress.seconds}})
            .dump());
}

void Log::add_validation(const Progress& progress, const Metrics& metrics) {
  Json line = {{"step", progress.step}, {"val_loss", metrics.loss}};
  if (metrics.accuracy) line["val_accuracy"] = *metrics.accuracy;
  write(line.dump());
}

std::string to_json(const Metrics& metrics) {
  Json object = {{"loss", metrics.loss}};
  if (metrics.accuracy) object["accuracy"] = *metrics.accuracy;
  return object.dump();
}

}  // namespace gradloom::cli
