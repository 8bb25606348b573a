#include "dataset/idle_options.h"

#include <algorithm>
#include <filesystem>

#include "data/images/choose_recipe.h"
#include "data/tables/table_io.h"

namespace gradloom {
namespace {

// Each option's name, and whether it is set.
using Given = std::vector<std::pair<const char*, bool>>;

// An option that asks for no change holds for arrays too.
Given for_images(const ImageOptions& images, const Augmentation& augmentation) {
  return {{"--normalize, --mean or --std", !data::is_plain(images.mean, images.deviation)},
          {"--pixel-max", images.white.has_value()},
          {"--image-size", !images.size.empty()},
          {"--resize", images.resize.has_value()},
          {"--stretch", images.stretch.value_or(false)},
          {"--resample", images.resample.has_value()},
          {"--image-channels", images.channels.has_value()},
          {"--image-layout", images.channels_last.has_value()},
          {"--bgr", images.bgr.value_or(false)},
          {"--image-bits", images.bits.has_value()},
          {"--random-crop", augmentation.crop_scale.has_value()},
          {"--random-flip", augmentation.flip}};
}

Given for_tables(const TableOptions& table) {
  return {{"--target", !table.targets.empty()},
          {"--columns", !table.columns.empty()},
          {"--drop", !table.dropped.empty()},
          {"--decimal", table.decimal_mark.has_value()},
          {"--separator", table.separator.has_value()},
          {"--header or --no-header", table.header.has_value()},
          {"--quotes or --no-quotes", table.quotes.has_value()}};
}

Given for_text(const TextOptions& text) {
  return {{"--tokenizer", !text.tokenizer.empty()},
          {"--text", !text.columns.empty()},
          {"--pooling", text.pooling.has_value()}};
}

bool is_table(const DataSource& source) { return !source.holds_tokens && data::has_rows(source.path); }

bool exists(const DataSource& source) {
  std::error_code error;
  return std::filesystem::exists(source.path, error);
}

}  // namespace

bool is_folder(const DataSource& source) {
  std::error_code error;
  return std::filesystem::is_directory(source.path, error);
}

void refuse_idle_options(const std::vector<DataSource>& sources, const DataOptions& options, bool has_text) {
  // A mistyped path may have been meant as a folder, and gets its own error.
  if (sources.empty() || !std::ranges::all_of(sources, exists)) return;
  const auto refuse = [&](const Given& given, const char* form, const char* remedy) {
    for (const auto& [option, is_set] : given) {
      require(!is_set, "{} applies only to {}, and would do nothing to {}; {}", option, form, sources[0].path, remedy);
    }
  };
  if (std::ranges::none_of(sources, is_folder)) {
    refuse(for_images(options.images, options.augmentation), "a folder of images",
           "give the images as a folder, or prepare the arrays yourself and leave it out");
  }
  if (std::ranges::none_of(sources, is_table)) refuse(for_tables(options.table), "a table", "leave it out");
  if (!has_text) refuse(for_text(options.text), "text", "leave it out");
  if (std::ranges::any_of(sources, &DataSource::holds_tokens)) return;
  refuse({{"--token-type", options.tokens.raw_type.has_value()}}, "tokens", "leave it out");
  refuse({{"--sequence-length", options.tokens.sequence_length && !has_text}}, "tokens and text", "leave it out");
}

}  // namespace gradloom
