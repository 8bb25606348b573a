#include "data/tables/table.h"

#include <cmath>

#include "data/classes.h"
#include "data/tables/numbers.h"
#include "data/tables/table_io.h"

namespace gradloom::data {
namespace {

// Past this, a double no longer holds every integer.
constexpr double kLargestExact = 0x1p53;

// An array in the making.
struct Gathered {
  std::string name;
  Positions columns;
  DType dtype;
  bool is_target;
  std::optional<int64_t> wanted_width;
  Spool spool = Spool(dtype == DType::kF32 ? dtype : DType::kF64);
  int64_t width = 0;
};

class Reading {
 public:
  Reading(const std::string& path, const TableRequest& request)
      : path_(path),
        request_(request),
        reader_(open_table(path)),
        choice_(choose_columns(reader_->columns(), request)) {
    if (!reader_->has_header()) request.notify(strf("{} has no header, so its columns are named 1, 2 and so on", path));
    for (size_t i = 0; i < request.inputs.size(); ++i) {
      const TableInput& input = request.inputs[i];
      arrays_.push_back({input.name, choice_.inputs[i], input.dtype, false, input.width});
    }
    for (const auto& [name, column] : choice_.other_targets) arrays_.push_back({name, {column}, DType::kF64, true});
    rows_ = reader_->next();
    check(!rows_.empty(), "found no rows under the header, expected at least one");
    has_labels_ = choice_.targets.size() == 1 && request.target_may_be_text && holds_labels(choice_.targets[0]);
    if (!has_labels_ && !choice_.targets.empty()) arrays_.push_back({"target", choice_.targets, DType::kF64, true});
  }

  Table read() {
    Spool row_numbers(DType::kI64);
    int64_t count = 0;
    for (; !rows_.empty(); rows_ = reader_->next()) {
      for (Gathered& array : arrays_) gather(array);
      if (has_labels_) gather_labels(choice_.targets[0]);
      row_numbers.append(DType::kI64, rows_.data(), std::ssize(rows_));
      count += std::ssize(rows_);
    }
    marks_.check_clear();

    const Locate locate = [path = path_, rows = row_numbers.finish({count})](int64_t sample) {
      int64_t row = 0;
      rows.read(sample, 1, DType::kI64, &row);
      return Origin{"row", std::to_string(row), path};
    };
    Table table = {.features = choice_.inputs.size() == 1 ? names_of(choice_.inputs[0]) : Strings(),
                   .targets = names_of(choice_.targets)};
    for (Gathered& array : arrays_) {
      const Shape shape = array.is_target && array.width == 1 ? Shape{count} : Shape{count, array.width};
      table.arrays.try_emplace(array.name, array.spool.finish(shape), locate);
    }
    if (has_labels_) add_labels({label_codes_.finish({count}), locate}, table);
    return table;
  }

 private:
  const std::string& name_of(size_t column) const { return reader_->columns()[column]; }
  std::string place(size_t row, size_t column) const {
    return strf("row {}, column '{}'", rows_[row], name_of(column));
  }

  Strings names_of(const Positions& columns) const {
    Strings names;
    for (const size_t column : columns) check_utf8(names.emplace_back(name_of(column)));
    return names;
  }

  Cells cells_of(size_t column) {
    return with_context(strf("column '{}'", name_of(column)), [&] { return reader_->cells(column); });
  }

  // The first cell decides, so that a stray word among numbers is an error and does not turn them all into names.
  bool holds_labels(size_t column) {
    const Cells cells = cells_of(column);
    if (cells.numbers.size() > rows_.size()) return false;
    if (!request_.known.classes.empty()) return true;
    if (cells.texts.empty()) return false;
    return cells.texts[0].find_first_of("0123456789") == std::string_view::npos ||
           !parse_number(cells.texts[0], request_.options.decimal_mark);
  }

  double parse(std::string_view text, size_t row, size_t column, bool is_target) {
    const std::optional<char> mark = request_.options.decimal_mark;
    const std::optional<double> value = parse_number(text, mark);
    if (!value) {
      const bool has_groups = parse_number(text, '.') || parse_number(text, ',');
      fail("{}: found {:?}, expected a number; correct it{}", place(row, column), text.substr(0, 60),
           has_groups                    ? ", or say which is the decimal mark with --decimal point or --decimal comma"
           : !is_target                  ? ", or leave the column out with --drop"
           : request_.target_may_be_text ? ", or name the classes with --classes"
                                         : ", or use --loss cross-entropy for classes");
    }
    if (!mark) marks_.observe(text, rows_[row], name_of(column));
    return *value;
  }

  std::vector<double> numbers_of(size_t column, const Gathered& array) {
    auto [texts, numbers] = cells_of(column);
    for (size_t row = 0; row < texts.size(); ++row) numbers.push_back(parse(texts[row], row, column, array.is_target));
    const bool may_be_missing = request_.accepts_missing && !array.is_target;
    const double largest = is_float(array.dtype) ? std::numeric_limits<float>::max() : kLargestExact;
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (std::abs(numbers[i]) <= largest || (std::isnan(numbers[i]) && may_be_missing)) continue;
      const std::string where = place(i / (numbers.size() / rows_.size()), column);
      check(!std::isnan(numbers[i]),
            "{}: found a missing value (NaN), expected a number; fill it in, or remove the row", where);
      fail("{}: found {}, expected a number from -{:.2g} to {:.2g}; correct it", where, numbers[i], largest, largest);
    }
    return numbers;
  }

  void gather(Gathered& array) {
    std::vector<std::vector<double>> parts;
    std::vector<double> values;
    for (const size_t column : array.columns) parts.push_back(numbers_of(column, array));
    for (size_t row = 0; row < rows_.size(); ++row) {
      for (const std::vector<double>& part : parts) {
        const size_t width = part.size() / rows_.size();
        values.insert(values.end(), part.data() + row * width, part.data() + (row + 1) * width);
      }
    }
    array.width = std::ssize(values) / std::ssize(rows_);
    if (array.wanted_width.value_or(array.width) != array.width) {
      fail(
          "found {} features in the columns {}, but the model's input '{}' takes {}; choose them with --target, --drop "
          "or --columns",
          array.width, list_some(names_of(array.columns)), array.name, *array.wanted_width);
    }
    array.spool.append(DType::kF64, values.data(), std::ssize(values));
  }

  // Until all the names are known, each has a code in the order of its first appearance.
  void gather_labels(size_t column) {
    const auto [texts, numbers] = cells_of(column);
    for (size_t row = 0; row < rows_.size(); ++row) {
      const std::string name = texts.empty() ? strf("{}", numbers[row]) : std::string(trimmed(texts[row]));
      const auto [label, is_new] = labels_.try_emplace(name, std::ssize(labels_));
      if (is_new) {
        label_places_.push_back(place(row, column));
        check(!name.empty() && lowercase(name) != "nan", "{}: found no label; fill it in, or remove the row",
              label_places_.back());
        with_context(label_places_.back(), [&] { check_utf8(name); });
      }
      label_codes_.append(DType::kI64, &label->second, 1);
    }
  }

  void add_labels(const Samples& codes, Table& table) const {
    table.classes = request_.known.classes;
    if (table.classes.empty()) {
      std::map<std::string, std::string> spellings;
      for (const auto& [name, code] : labels_) {
        table.classes.push_back(name);
        if (const auto [other, is_new] = spellings.emplace(lowercase(name), name); !is_new) {
          request_.notify(strf("{}: '{}' and '{}' count as two classes; --classes with only one of them joins them",
                               path_, other->second, name));
        }
      }
    }
    const Classes classes(table.classes);
    Ints numbers(labels_.size());
    for (const auto& [name, code] : labels_) {
      numbers[code] = with_context(label_places_[code], [&] { return classes.number_of(name); });
    }
    table.arrays.emplace("target", codes.renumbered([&](double code) { return numbers[static_cast<size_t>(code)]; }));
  }

  const std::string& path_;
  const TableRequest& request_;
  std::unique_ptr<TableReader> reader_;
  ColumnChoice choice_;
  Ints rows_;
  std::vector<Gathered> arrays_;
  DecimalMarks marks_;
  bool has_labels_ = false;
  std::map<std::string, int64_t> labels_;
  Strings label_places_;
  Spool label_codes_{DType::kI64};
};

}  // namespace

Table read_table(const std::string& path, const TableRequest& request) {
  return with_context(path, [&] { return Reading(path, request).read(); });
}

}  // namespace gradloom::data
