// The files that a command reads and writes.

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "event_file.h"
#include "run_record.h"

namespace gradloom::cli {
namespace {

namespace fs = std::filesystem;

void add_inputs(const Arguments& arguments, Files& files) {
  files.reads(arguments.file).reads(arguments.config).reads(arguments.options.objective);
  files.reads_adapter(arguments.adapter);
  for (const DataSource& source : all_sources(arguments)) files.reads(source.path);
  if (arguments.use() != kExportCommand) return;
  const std::string& checkpoint = arguments.options.checkpoints.folder;
  // The rest of a run's folder is spared too where one checkpoint is named.
  std::error_code error;
  const std::string folder =
      fs::is_directory(checkpoint, error) ? checkpoint : fs::absolute(checkpoint, error).parent_path().string();
  files.reads(folder, Checkpoints::kNames).reads(checkpoint, Checkpoints::kNames).reads(RunRecord::path_in(folder));
}

// Such a file is most likely a model or data, which a slip of the shell's completion has named.
void spare_other_format(const char* option, const fs::path& path, const char* own = "") {
  constexpr std::array kFormats = {".onnx", ".npz", ".npy", ".safetensors", ".parquet", ".toml", ".loom"};
  const std::string format = path.extension();
  const bool is_other = std::ranges::count(kFormats, format) > 0 || (*own != 0 && is_table_name(path));
  if (std::error_code error; is_other && format != own && fs::exists(path, error)) {
    throw UsageError(
        fmt::format("{} would replace {} with another format; choose another name", option, path.string()));
  }
}

// Any other dot may be part of a folder's name, as in "qwen2.5-lora".
bool has_file_extension(const fs::path& path) {
  constexpr std::array kFormats = {".bin", ".pt", ".pth", ".ckpt", ".gguf", ".onnx", ".npy", ".json", ".safetensor"};
  return std::ranges::count(kFormats, path.extension()) > 0;
}

void add_training(const Arguments& arguments, Files& files) {
  files.uses(arguments.options).streams("--log", arguments.log);
  files.fills("--tensorboard", arguments.tensorboard, EventFile::kNames);
  const std::string& folder = arguments.options.checkpoints.folder;
  if (!folder.empty()) files.writes("--checkpoint", RunRecord::path_in(folder));
}

// `plan` takes the options of `train`, and writes none of its files.
void add_outputs(const Arguments& arguments, Files& files) {
  const Use command = arguments.use();
  if (command != kPlanCommand && command != kEvalCommand && command != kOptCommand && command != kGenerateCommand)
    files.writes("--out", arguments.out);
  if (command == kRunCommand && is_table_name(arguments.out) && arguments.out.ends_with(".gz")) {
    throw Error(
        fmt::format("cannot write {}: a compressed table is written as .parquet; leave out .gz", arguments.out));
  }
  if (command != kPlanCommand && !arguments.save_adapter.empty())
    files.writes_adapter("--save-adapter", arguments.save_adapter);
  if (command == kTrainCommand) add_training(arguments, files);
  if (!arguments.html.empty()) files.writes("--html", arguments.html);
  if (!arguments.emit.empty()) files.writes("--emit", arguments.emit);
  files.uses(arguments.options.run);
}

}  // namespace

void check_formats(const Arguments& arguments) {
  const auto expect_arrays = [](const char* option, const fs::path& path, bool is_own, const char* own) {
    if (is_own || path.extension() == ".npz" || path.extension() == ".safetensors") return;
    throw UsageError(fmt::format("{} is {}; expected a name that ends in .npz{}", option, path.string(), own));
  };
  const fs::path out = arguments.out;
  if (arguments.use() == kRunCommand) {
    expect_arrays("--out", out, !out.has_extension() || is_table_name(out),
                  ", .safetensors or a table's extension, such as .csv");
  } else if (arguments.use() == kGradCommand) {
    expect_arrays("--out", out, !out.has_extension() || out.extension() == ".onnx", ", .safetensors or .onnx");
  } else if (arguments.use() == kCompileCommand) {
    spare_other_format("--out", out, ".loom");
  } else if (arguments.use() == kTokenizeCommand) {
    spare_other_format("--out", out, ".jsonl");
  } else if (arguments.use() != kPlanCommand) {
    expect_arrays("--save-adapter", arguments.save_adapter, !has_file_extension(arguments.save_adapter),
                  " or .safetensors, or a folder's");
    spare_other_format("--out", out, ".onnx");
  }
  if (arguments.use() == kTrainCommand) spare_other_format("--log", arguments.log);
  if (arguments.use() == kTrainCommand) spare_other_format("--trace", arguments.options.trace_file);
  spare_other_format("--html", arguments.html, ".html");
  spare_other_format("--emit", arguments.emit, ".onnx");
}

Files list_files(const Arguments& arguments) {
  Files files;
  add_inputs(arguments, files);
  add_outputs(arguments, files);
  for (const auto& [label, path] : {std::pair("standard output", "/dev/stdout"), {"standard error", "/dev/stderr"}}) {
    if (std::error_code error; fs::is_regular_file(path, error)) files.streams(label, path);
  }
  return files;
}

}  // namespace gradloom::cli
