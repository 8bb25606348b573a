#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/csv/writer.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/writer.h>
#include <unistd.h>

#include "data/tables/numbers.h"
#include "formats.h"

namespace gradloom::data {
namespace {

constexpr int64_t kRowGroupRows = 1 << 16;

// A spreadsheet would run a cell that begins so as a formula. An apostrophe keeps it text.
std::string defused(const std::string& text) {
  return text.find_first_of("=+-@\t\r") == 0 && !parse_number(text) ? "'" + text : text;
}

std::shared_ptr<arrow::Array> to_array(const Tensor& values) {
  const auto type = values.dtype() == DType::kI64   ? arrow::int64()
                    : values.dtype() == DType::kF32 ? arrow::float32()
                                                    : arrow::float64();
  const auto buffer = arrow::Buffer::Wrap(values.data(), values.bytes());
  return arrow::MakeArray(arrow::ArrayData::Make(type, values.size(), {nullptr, buffer}));
}

template <class Spell>
std::shared_ptr<arrow::RecordBatch> to_batch(const std::vector<OutputColumn>& columns, const Spell& spell) {
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (const auto& [name, values] : columns) {
    if (const auto* texts = std::get_if<Strings>(&values)) {
      arrow::StringBuilder builder;
      for (const std::string& text : *texts) require(builder.Append(spell(text)));
      arrays.push_back(require(builder.Finish()));
    } else {
      arrays.push_back(to_array(std::get<Tensor>(values)));
    }
    fields.push_back(arrow::field(spell(name), arrays.back()->type()));
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), arrays[0]->length(), arrays);
}

std::shared_ptr<arrow::io::OutputStream> stream_to(int descriptor) {
  return require(arrow::io::FileOutputStream::Open(dup(descriptor)));
}

class CsvWriter : public TableWriter {
 public:
  CsvWriter(int descriptor, char separator) : stream_(stream_to(descriptor)), options_{.delimiter = separator} {}

  void write(const std::vector<OutputColumn>& columns) override {
    require(arrow::csv::WriteCSV(*to_batch(columns, defused), options_, stream_.get()));
    options_.include_header = false;
  }
  void finish() override { require(stream_->Close()); }

 private:
  std::shared_ptr<arrow::io::OutputStream> stream_;
  arrow::csv::WriteOptions options_;
};

class ParquetWriter : public TableWriter {
 public:
  explicit ParquetWriter(int descriptor) : stream_(stream_to(descriptor)) {}

  void write(const std::vector<OutputColumn>& columns) override {
    const auto batch = to_batch(columns, std::identity());
    if (!file_) {
      const auto settings = parquet::WriterProperties::Builder().max_row_group_length(kRowGroupRows)->build();
      file_ =
          require(parquet::arrow::FileWriter::Open(*batch->schema(), arrow::system_memory_pool(), stream_, settings));
    }
    require(file_->WriteRecordBatch(*batch));
  }
  void finish() override {
    require(file_->Close());
    require(stream_->Close());
  }

 private:
  std::shared_ptr<arrow::io::OutputStream> stream_;
  std::unique_ptr<parquet::arrow::FileWriter> file_;
};

}  // namespace

std::unique_ptr<TableWriter> write_csv(int descriptor, char separator) {
  return std::make_unique<CsvWriter>(descriptor, separator);
}

std::unique_ptr<TableWriter> write_parquet(int descriptor) { return std::make_unique<ParquetWriter>(descriptor); }

}  // namespace gradloom::data

const gradloom::data::TableModule gradloom_tables_3 = {gradloom::data::read_csv, gradloom::data::read_parquet,
                                                       gradloom::data::write_csv, gradloom::data::write_parquet};
