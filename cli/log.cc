#include "log.h"

#include <fstream>
#include <nlohmann/json.hpp>

namespace gradloom::cli {

// It writes a number that is not finite as null.
using Json = nlohmann::ordered_json;

Log::Log(std::string path, RunRecord& record) : record_(record), path_(std::move(path)) {
  // Whoever reads a pipe waits for it to be opened, and it has nothing to lose.
  if (is_stream(path_)) open();
}

void Log::resume(std::int64_t step) {
  if (file_) return;
  std::ifstream old(path_);
  for (std::string text; std::getline(old, text) && !old.eof();) {
    const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!line.contains("step") || line["step"] > step) break;
    if (kept_bytes_ == 0) record_.claim(text + '\n');
    kept_bytes_ += std::ssize(text) + 1;
  }
}

AppendOnlyFile& Log::open() { return file_ ? *file_ : file_.emplace(path_, kept_bytes_); }

void Log::add(const std::string& line) {
  if (open().is_empty_file()) record_.claim(line);
  open().add(line);
}

void Log::add_step(const Progress& progress) {
  Json line = {{"step", progress.step}};
  for (const auto& [name, value] : by_name(progress)) line[name] = value;
  if (progress.loss_scale) line["skipped"] = progress.skipped;
  add(line.dump() + '\n');
}

void Log::add_validation(const Progress& progress, const Metrics& metrics) {
  Json line = {{"step", progress.step}};
  for (const auto& [name, value] : by_name(metrics)) line["val_" + name] = value;
  add(line.dump() + '\n');
}

Scalars by_name(const Progress& progress) {
  Scalars scalars = {{"loss", progress.loss}, {"lr", progress.learning_rate}, {"seconds", progress.seconds}};
  if (progress.loss_scale) scalars.emplace_back("loss_scale", *progress.loss_scale);
  return scalars;
}

Scalars by_name(const Metrics& metrics) {
  Scalars values = {{"loss", metrics.loss}};
  if (metrics.accuracy) values.emplace_back("accuracy", *metrics.accuracy);
  if (metrics.mean_iou) values.emplace_back("mean_iou", *metrics.mean_iou);
  if (metrics.top_k_accuracy) values.emplace_back("top_k_accuracy", *metrics.top_k_accuracy);
  if (metrics.perplexity) values.emplace_back("perplexity", *metrics.perplexity);
  return values;
}

std::string to_json(const Metrics& metrics) {
  Json object;
  for (const auto& [name, value] : by_name(metrics)) object[name] = value;
  return object.dump();
}

}  // namespace gradloom::cli
