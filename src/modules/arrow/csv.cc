#include <arrow/array/array_binary.h>
#include <arrow/buffer.h>
#include <arrow/csv/reader.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/util/compression.h>

#include <mutex>
#include <set>

#include "csv_layout.h"
#include "formats.h"

namespace gradloom::data {
namespace {

constexpr int64_t kStartBytes = 1 << 20;
// Arrow reads dozens of blocks ahead, and a row must fit in one.
constexpr int64_t kBlockBytes = 1 << 16;

// Every column is read as text, since which are numbers, and how they are spelt, is for the caller to say.
class CsvReader : public TableReader {
 public:
  explicit CsvReader(const std::string& path) {
    if (extension_of(path) == ".gz") gzip_ = require(arrow::util::Codec::Create(arrow::Compression::GZIP));
    std::string start = require(open(path)->Read(kStartBytes))->ToString();
    if (std::ssize(start) == kStartBytes) start.resize(std::min(start.find_last_of("\r\n"), start.size()));
    layout_ = find_layout(start);
    row_ = layout_.skipped_lines;

    arrow::csv::ReadOptions read = {
        .use_threads = false,
        .block_size = static_cast<std::int32_t>(std::max(kBlockBytes, 8 * layout_.row_bytes)),
        .skip_rows = layout_.skipped_lines};
    arrow::csv::ConvertOptions convert;
    for (size_t i = 0; i < layout_.columns.size(); ++i) {
      convert.column_types[read.column_names.emplace_back(std::to_string(i))] = arrow::binary();
    }
    const arrow::csv::ParseOptions parse = {.delimiter = layout_.separator,
                                            .newlines_in_values = true,
                                            .ignore_empty_lines = false,
                                            .invalid_row_handler = std::bind_front(&CsvReader::judge, this)};
    auto reader = arrow::csv::StreamingReader::Make(arrow::io::IOContext(arrow::system_memory_pool()), open(path), read,
                                                    parse, convert);
    report(reader.status());
    reader_ = *reader;
  }

  const Strings& columns() const override { return layout_.columns; }
  bool has_header() const override { return layout_.has_header; }

  Ints next() override {
    Ints numbers;
    kept_.clear();
    while (numbers.empty()) {
      report(reader_->ReadNext(&batch_));
      if (!batch_) break;
      const std::scoped_lock lock(mutex_);
      for (int64_t i = 0; i < batch_->num_rows(); ++i) {
        ++row_;
        while (blank_rows_.erase(row_) > 0) ++row_;
        if (is_blank(i)) continue;
        kept_.push_back(i);
        numbers.push_back(row_);
      }
    }
    return numbers;
  }

  Cells cells(size_t column) override {
    const auto& texts = texts_of(static_cast<int>(column));
    Cells cells;
    for (const int64_t i : kept_) cells.texts.push_back(texts.GetView(i));
    return cells;
  }

 private:
  std::shared_ptr<arrow::io::InputStream> open(const std::string& path) const {
    std::shared_ptr<arrow::io::InputStream> file =
        require(arrow::io::ReadableFile::Open(path, arrow::system_memory_pool()));
    if (!gzip_) return file;
    return require(arrow::io::CompressedInputStream::Make(gzip_.get(), file));
  }

  const arrow::BinaryArray& texts_of(int column) const {
    return static_cast<const arrow::BinaryArray&>(*batch_->columns()[column]);
  }

  bool is_blank(int64_t row) const {
    for (int column = 0; column < batch_->num_columns(); ++column) {
      if (!trimmed(texts_of(column).GetView(row)).empty()) return false;
    }
    return true;
  }

  // Arrow calls this for a row of another length than the header, from a thread of its own.
  arrow::csv::InvalidRowResult judge(const arrow::csv::InvalidRow& row) {
    const std::scoped_lock lock(mutex_);
    if (row.text.find_first_not_of(std::string(" \t\r\n") + layout_.separator) == std::string_view::npos) {
      blank_rows_.insert(row.number);
      return arrow::csv::InvalidRowResult::Skip;
    }
    if (ragged_.empty()) {
      ragged_ = strf(
          "row {}: found {} cells in {:?}, expected {}, up to the column '{}'; complete the row, or put text "
          "that holds {:?} in quotes",
          row.number, row.actual_columns, row.text.substr(0, 80), row.expected_columns, layout_.columns.back(),
          layout_.separator);
    }
    return arrow::csv::InvalidRowResult::Error;
  }

  void report(const arrow::Status& status) {
    if (status.ok()) return;
    const std::scoped_lock lock(mutex_);
    check(ragged_.empty(), "{}", ragged_);
    fail("cannot be read as CSV after row {} ({:.200}); look for missing rows or an unclosed quote", row_,
         status.message());
  }

  std::unique_ptr<arrow::util::Codec> gzip_;
  CsvLayout layout_;
  std::mutex mutex_;
  std::set<int64_t> blank_rows_;
  std::string ragged_;
  std::shared_ptr<arrow::csv::StreamingReader> reader_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  Ints kept_;
  int64_t row_ = 0;
};

}  // namespace

std::unique_ptr<TableReader> read_csv(const std::string& path) { return std::make_unique<CsvReader>(path); }

}  // namespace gradloom::data
