#include "csv_rows.h"

#include <arrow/buffer.h>
#include <arrow/csv/parser.h>
#include <arrow/io/compressed.h>
#include <arrow/io/file.h>

#include "formats.h"

namespace gradloom::data {
namespace {

constexpr int64_t kBlockBytes = 1 << 18;
constexpr size_t kMaxRowBytes = size_t{1} << 28U;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// As a writer of CSV spells it.
std::string quoted(std::string_view cell) {
  std::string text = "\"";
  for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
  return text + '"';
}

}  // namespace

size_t CsvRow::filled() const {
  return std::ranges::count_if(cells, [](std::string_view cell) { return !trimmed(cell).empty(); });
}

void check_quotes_close(const CsvRow& row) {
  size_t at = 0;
  for (const std::string_view cell : row.cells) {
    const size_t line_end = cell.find_first_of("\r\n");
    if (line_end == std::string_view::npos) continue;
    at = row.lines.find(quoted(cell), at);
    check(at != std::string::npos,
          "row {}: found a quote before {:?} that never closes; close or remove it, or give --no-quotes if quotes "
          "are ordinary characters here",
          row.number, cell.substr(0, std::min<size_t>(line_end, 40)));
  }
}

CsvRows::CsvRows(const std::string& path, char separator, bool has_quotes)
    : options_{.delimiter = separator, .quoting = has_quotes, .ignore_empty_lines = false},
      stream_(require(arrow::io::ReadableFile::Open(path, arrow::system_memory_pool()))) {
  if (extension_of(path) == ".gz") {
    gzip_ = require(arrow::util::Codec::Create(arrow::Compression::GZIP));
    stream_ = require(arrow::io::CompressedInputStream::Make(gzip_.get(), stream_, arrow::system_memory_pool()));
  }
  check(peek(kBlockBytes).find('\0') == std::string_view::npos,
        "found zero bytes, as UTF-16 and workbooks have, expected text; save it as CSV in UTF-8");
  if (buffer_.starts_with(kByteOrderMark)) start_ = kByteOrderMark.size();
}

std::optional<CsvRow> CsvRows::next() {
  const auto is_text = [](std::string_view cell) { return !trimmed(cell).empty(); };
  std::optional<CsvRow> row = parse_row();
  // A lone "" is how writers tell a missing value in a table's only column from an empty row.
  while (row && std::ranges::none_of(row->cells, is_text) && (!row->starts_quoted || row->cells.size() != 1)) {
    row = parse_row();
  }
  return row;
}

std::optional<CsvRow> CsvRows::parse_row() {
  // The parser sets aside as much memory as it is shown, so it is shown little more than a row.
  for (size_t shown = 2 * last_row_bytes_ + 64;; shown *= 2) {
    const std::string_view text = peek(shown);
    if (text.empty()) return std::nullopt;
    const bool is_last = text.size() < shown;
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options_, -1, -1, 1);
    std::uint32_t used = 0;
    if (is_last) require(parser.ParseFinal(text, &used));
    // It fails if it was shown no whole row. One that ends with the text may have the LF of a CR LF still to come.
    if (!is_last && (!parser.Parse(text, &used).ok() || used == shown)) {
      check(shown < kMaxRowBytes, "row {}: found no end within {} MiB; look for a quote that never closes", rows_ + 1,
            kMaxRowBytes >> 20U);
      continue;
    }
    CsvRow row = {.number = ++rows_, .starts_quoted = options_.quoting && text[0] == '"', .bytes = used};
    row.storage.reserve(used);  // so that it never moves
    row.cells.reserve(parser.num_cols());
    require(parser.VisitLastRow([&](const std::uint8_t* data, std::uint32_t size, bool is_quoted) {
      const std::string_view cell(row.storage.data() + row.storage.size(), size);
      row.storage.insert(row.storage.end(), data, data + size);
      if (is_quoted && row.lines.empty() && cell.find_first_of("\r\n") != std::string_view::npos) {
        row.lines = text.substr(0, used);
      }
      // Columns may be lined up with several spaces.
      if (size > 0 || is_quoted || options_.delimiter != ' ') row.cells.push_back(cell);
      return arrow::Status::OK();
    }));
    start_ += last_row_bytes_ = used;
    return row;
  }
}

std::string_view CsvRows::peek(size_t bytes) {
  while (buffer_.size() - start_ < bytes && !stream_->closed()) {
    const std::shared_ptr<arrow::Buffer> block = require(stream_->Read(kBlockBytes));
    if (block->size() == 0) require(stream_->Close());
    buffer_.erase(0, std::exchange(start_, 0)).append(std::string_view(*block));
  }
  return std::string_view(buffer_).substr(start_, bytes);
}

}  // namespace gradloom::data
