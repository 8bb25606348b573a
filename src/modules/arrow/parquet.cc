#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "formats.h"

namespace gradloom::data {
namespace {

using Array = std::shared_ptr<arrow::Array>;

constexpr int64_t kRowsInBatch = 256;
constexpr int64_t kBufferBytes = 1024;  // for each column, of which there may be very many

Array cast(const Array& array, const std::shared_ptr<arrow::DataType>& type) {
  return require(arrow::compute::Cast(*array, type, arrow::compute::CastOptions::Unsafe()));
}

// A struct has every field that any row needs, so the null ones are left out.
nlohmann::ordered_json json_of(const arrow::Scalar& scalar) {
  using Json = nlohmann::ordered_json;
  const arrow::Type::type kind = scalar.type->id();
  if (!scalar.is_valid) return nullptr;
  if (kind == arrow::Type::DICTIONARY) {
    return json_of(*require(static_cast<const arrow::DictionaryScalar&>(scalar).GetEncodedValue()));
  }
  if (kind == arrow::Type::STRUCT) {
    Json object = Json::object();
    for (int i = 0; const auto& field : static_cast<const arrow::StructScalar&>(scalar).value) {
      const std::string& name = scalar.type->field(i++)->name();
      if (field->is_valid) object[name] = json_of(*field);
    }
    return object;
  }
  if (arrow::is_list(kind)) {
    const arrow::Array& items = *static_cast<const arrow::BaseListScalar&>(scalar).value;
    Json list = Json::array();
    for (int64_t i = 0; i < items.length(); ++i) list.push_back(json_of(*require(items.GetScalar(i))));
    return list;
  }
  if (arrow::is_base_binary_like(kind) || arrow::is_binary_view_like(kind)) {
    return static_cast<const arrow::BaseBinaryScalar&>(scalar).view();
  }
  if (kind == arrow::Type::DOUBLE) return static_cast<const arrow::DoubleScalar&>(scalar).value;
  const std::string text = scalar.ToString();
  return arrow::is_numeric(kind) || kind == arrow::Type::BOOL ? Json::parse(text, nullptr, false) : Json(text);
}

class ParquetReader : public TableReader {
 public:
  explicit ParquetReader(const std::string& path) {
    // These keep a whole row group from being read at once.
    parquet::ReaderProperties file_settings(arrow::system_memory_pool());
    file_settings.enable_buffered_stream();
    file_settings.set_buffer_size(kBufferBytes);
    file_settings.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties settings;
    settings.set_pre_buffer(false);
    settings.set_batch_size(kRowsInBatch);
    parquet::arrow::FileReaderBuilder builder;
    require(builder.OpenFile(path, false, file_settings));
    file_ = require(builder.memory_pool(arrow::system_memory_pool())->properties(settings)->Build());
    reader_ = require(file_->GetRecordBatchReader());
    for (const std::string& name : reader_->schema()->field_names()) columns_.emplace_back(trimmed(name));
  }

  const Strings& columns() const override { return columns_; }
  bool has_header() const override { return true; }
  char separator() const override { return 0; }

  Ints next() override {
    if (batch_) first_row_ += batch_->num_rows();
    require(reader_->ReadNext(&batch_));
    return iota(first_row_, first_row_ + (batch_ ? batch_->num_rows() : 0));
  }

  Cells cells(size_t column) override {
    return with_context(strf("column '{}'", columns_[column]), [&] { return convert(column); });
  }

  std::vector<nlohmann::ordered_json> records() override {
    std::vector<nlohmann::ordered_json> records(batch_->num_rows());
    for (int column = 0; column < batch_->num_columns(); ++column) {
      for (int64_t row = 0; row < batch_->num_rows(); ++row) {
        records[row][columns_[column]] = json_of(*require(batch_->column(column)->GetScalar(row)));
      }
    }
    return records;
  }

 private:
  Cells convert(size_t column) {
    Array array = batch_->column(static_cast<int>(column));
    if (array->type_id() == arrow::Type::DICTIONARY) {
      array = cast(array, static_cast<const arrow::DictionaryType&>(*array->type()).value_type());
    }
    Cells cells;
    if (arrow::is_base_binary_like(array->type_id()) || arrow::is_binary_view_like(array->type_id())) {
      texts_ = std::static_pointer_cast<arrow::LargeBinaryArray>(cast(array, arrow::large_binary()));
      for (const std::optional<std::string_view> text : *texts_) cells.texts.push_back(text.value_or(""));
      return cells;
    }
    for (int depth = 0; arrow::is_list(array->type_id()); ++depth) array = flattened(array, column, depth);
    const arrow::Type::type kind = array->type_id();
    check(arrow::is_numeric(kind) || arrow::is_decimal(kind) || kind == arrow::Type::BOOL || kind == arrow::Type::NA,
          "found the type {}, expected numbers, text or lists of numbers; convert it, or leave it out with --drop",
          array->type()->ToString());
    const auto numbers = std::static_pointer_cast<arrow::DoubleArray>(cast(array, arrow::float64()));
    for (const std::optional<double> number : *numbers) cells.numbers.push_back(number.value_or(NAN));
    return cells;
  }

  // The elements of lists that all have the length of the column's first at this depth.
  Array flattened(const Array& array, size_t column, int depth) {
    const auto lists =
        std::static_pointer_cast<arrow::LargeListArray>(cast(array, arrow::large_list(array->type()->field(0))));
    const int64_t expected = lengths_.try_emplace({column, depth}, lists->value_length(0)).first->second;
    for (int64_t i = 0; i < lists->length(); ++i) {
      const int64_t length = lists->IsNull(i) ? 0 : lists->value_length(i);
      check(length == expected && length > 0,
            "row {}: found a list of {}, expected {}; pad all the lists to one length",
            first_row_ + i / (lists->length() / batch_->num_rows()), length, std::max<int64_t>(expected, 1));
    }
    return require(lists->Flatten());
  }

  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> reader_;
  Strings columns_;
  std::map<std::pair<size_t, int>, int64_t> lengths_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::shared_ptr<arrow::LargeBinaryArray> texts_;
  int64_t first_row_ = 1;
};

}  // namespace

std::unique_ptr<TableReader> read_parquet(const std::string& path) { return std::make_unique<ParquetReader>(path); }

}  // namespace gradloom::data
