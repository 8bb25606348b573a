#include "data/tables/table.h"

#include <cmath>

#include "base/lists.h"
#include "data/classes.h"
#include "data/tables/numbers.h"
#include "data/tables/table_io.h"
#include "data/tables/totals.h"

namespace gradloom::data {
namespace {

// Past this, a double no longer holds every integer.
constexpr double kLargestExact = 0x1p53 - 1;

// An array that is being collected from its columns.
struct Gathered {
  std::string name;
  Positions columns;
  DType dtype;
  bool is_target;
  std::optional<int64_t> wanted_width;
  Spool spool = Spool(dtype == DType::kF32 ? dtype : DType::kF64);
  int64_t width = 0;
};

// A column of class names.
class LabelColumn {
 public:
  // `place` says where the label is, and is called only the first time that it is seen.
  void add(const std::string& label, const std::function<std::string()>& place) {
    const auto [entry, is_new] = codes_.try_emplace(label, std::ssize(codes_));
    if (is_new) {
      with_context(places_.emplace_back(place()), [&] {
        check(!label.empty(), "found no label; fill it in, or remove the row");
        check_utf8(label);
      });
    }
    column_.append(DType::kI64, &entry->second, 1);
    ++count_;
  }

  // The known classes, or else those that were seen.
  Strings classes(const std::string& path, const TableRequest& request) const {
    if (!request.known.classes.empty()) return request.known.classes;
    Strings labels;
    for (const auto& [label, code] : codes_) labels.push_back(label);
    Strings classes = classes_of(labels, path, request.ask);
    if (const auto missing = std::ranges::find_if(labels, looks_missing); missing != labels.end()) {
      request.ask({strf("Is '{}' a class in {} ({})? If it is a missing label, fill it in or remove the row.", *missing,
                        path, places_[codes_.at(*missing)]),
                   {},
                   {spell_classes(classes)}});
    }
    return classes;
  }

  // Each label's number among those.
  Samples finish(const Strings& classes, const Locate& locate) {
    const Classes known(classes);
    Ints numbers(codes_.size());
    for (const auto& [label, code] : codes_) {
      numbers[code] = with_context(places_[code], [&] {
        check(!looks_missing(label) || known.find(label), "found the missing label '{}'; fill it in, or remove the row",
              label);
        return known.number_of(label);
      });
    }
    return Samples(column_.finish({count_}), locate).renumbered([&](double code) {
      return numbers[static_cast<size_t>(code)];
    });
  }

 private:
  // Until all the names are known, each has a code in the order of its first appearance.
  std::map<std::string, int64_t> codes_;
  Strings places_;
  Spool column_{DType::kI64};
  int64_t count_ = 0;
};

// Ends a reading that has taken the wrong decimal mark.
struct OtherDecimalMark : std::exception {};

CsvRequest csv_request(const TableRequest& request) {
  const TableOptions& options = request.options;
  const Strings features = options.columns.empty() ? request.known.features : options.columns;
  const Strings targets = options.targets.empty() ? request.known.targets : options.targets;
  int64_t least_columns = request.needs_target ? 1 : 0;
  for (const TableInput& input : request.inputs) least_columns += input.width.value_or(1);
  return {options, chain(features, targets, options.dropped), least_columns, request.ask};
}

class Reading {
 public:
  // `is_settled` says that the other mark will not be tried.
  Reading(const std::string& path, const TableRequest& request, char mark, bool is_settled)
      : path_(path),
        request_(request),
        reader_(open_table(path, csv_request(request))),
        choice_(choose_columns(path, reader_->columns(), request)),
        mark_(mark),
        is_settled_(is_settled),
        marks_(mark, reader_->separator()) {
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
    int64_t last_row = 0;
    const bool may_name_rows = reader_->separator() != 0 && choice_.targets != Positions{0};
    for (; !rows_.empty(); rows_ = reader_->next()) {
      for (Gathered& array : arrays_) gather(array);
      if (has_labels_) gather_labels(choice_.targets[0]);
      if (may_name_rows) totals_.add_names(reader_->cells(0).texts, rows_);
      row_numbers.append(DType::kI64, rows_.data(), std::ssize(rows_));
      count += std::ssize(rows_);
      last_row = rows_.back();
    }
    settle_decimal_mark();
    totals_.check_none_near(last_row);
    if (!reader_->has_header()) number_columns();

    const Locate locate = [path = path_, rows = row_numbers.finish({count})](int64_t sample) {
      return Origin{"row", std::to_string(rows.integer_at(sample)), path};
    };
    Table table = {.features = choice_.inputs.size() == 1 ? names_of(choice_.inputs[0]) : Strings(),
                   .targets = names_of(choice_.targets),
                   .habits = {mark_ == ',' && reader_->separator() == ',', has_numbered_header()}};
    for (Gathered& array : arrays_) {
      const Shape shape = array.is_target && array.width == 1 ? Shape{count} : Shape{count, array.width};
      table.arrays.try_emplace(array.name, array.spool.finish(shape), locate);
    }
    if (has_labels_) {
      table.classes = labels_.classes(path_, request_);
      table.arrays.emplace("target", labels_.finish(table.classes, locate));
    }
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

  bool has_numbered_header() const {
    return choice_.inputs.size() == 1 && std::ranges::any_of(choice_.inputs[0], [&](size_t column) {
             return is_number(name_of(column)) && name_of(column) != std::to_string(column + 1);
           });
  }

  void number_columns() const {
    request_.notify(strf("{} has no header, so its columns are named 1, 2 and so on", path_));
    if (!request_.habits.numbered_header || !request_.options.columns.empty()) return;
    request_.ask(
        {strf("Which columns of {} are the features? It has no header, and the model's {} were a header's names.",
              path_, list_some(request_.known.features)),
         {},
         {"--columns and their numbers, from 1"}});
  }

  // The first label decides, so that a stray word among numbers is an error and does not turn them all into names.
  bool holds_labels(size_t column) {
    const Cells cells = reader_->cells(column);
    if (cells.numbers.size() > rows_.size()) return false;
    if (!request_.known.classes.empty()) return true;
    const auto first = std::ranges::find_if_not(cells.texts, looks_missing, trimmed);
    if (first == cells.texts.end()) return !cells.texts.empty();
    return first->find_first_of("0123456789") == std::string_view::npos || !parse_number(*first);
  }

  double parse(std::string_view text, size_t row, size_t column, bool is_target) {
    if (const std::optional<double> value = parse_number(text, mark_)) {
      if (marks_.proof().empty() && !std::isnan(*value)) marks_.observe(text, [&] { return place(row, column); });
      return *value;
    }
    if (parse_number(text, other_mark(mark_))) {
      if (!is_settled_ && marks_.proof().empty()) throw OtherDecimalMark();
      fail("{}: found {:?}, but the decimal mark is '{}', as {} shows; correct one of them", place(row, column), text,
           mark_, request_.options.decimal_mark || marks_.proof().empty() ? "--decimal" : marks_.proof());
    }
    fail("{}: found {:?}, expected a number; correct it{}", place(row, column), text.substr(0, 60),
         !is_target                    ? ", or leave the column out with --drop"
         : request_.target_may_be_text ? ", or name the classes with --classes"
                                       : ", or use --loss cross-entropy for classes");
  }

  void settle_decimal_mark() const {
    const std::optional<DecimalEvidence::Doubt> doubt = marks_.doubt(request_.habits.decimal_comma);
    if (!doubt) return;
    const std::optional<char> answer = request_.settle_decimal_mark(doubt->form);
    if (answer.value_or(mark_) != mark_) throw OtherDecimalMark();
    if (answer) return;
    const auto value = [&](char mark) { return parse_number(doubt->number, mark).value_or(NAN); };
    request_.ask({strf("Is '{}' in {} ({}) {} or {}? No number there shows which is the decimal mark.", doubt->number,
                       path_, doubt->place, value('.'), value(',')),
                  {},
                  {"--decimal point", "--decimal comma"}});
  }

  std::vector<double> numbers_of(size_t column, const Gathered& array) {
    auto [texts, numbers] = reader_->cells(column);
    for (size_t row = 0; row < texts.size(); ++row) numbers.push_back(parse(texts[row], row, column, array.is_target));
    if (!texts.empty()) totals_.add(column, numbers);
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

  void gather_labels(size_t column) {
    const auto [texts, numbers] = reader_->cells(column);
    for (size_t row = 0; row < rows_.size(); ++row) {
      const std::string label = !texts.empty()             ? std::string(trimmed(texts[row]))
                                : std::isnan(numbers[row]) ? ""
                                                           : strf("{}", numbers[row]);
      labels_.add(label, [&] { return place(row, column); });
    }
  }

  const std::string& path_;
  const TableRequest& request_;
  std::unique_ptr<TableReader> reader_;
  ColumnChoice choice_;
  char mark_;
  bool is_settled_;
  DecimalEvidence marks_;
  Totals totals_;
  Ints rows_;
  std::vector<Gathered> arrays_;
  bool has_labels_ = false;
  LabelColumn labels_;
};

}  // namespace

Table read_table(const std::string& path, const TableRequest& request) {
  const std::optional<char> mark = request.options.decimal_mark;
  return with_context(path, [&] {
    try {
      return Reading(path, request, mark.value_or('.'), mark.has_value()).read();
    } catch (const OtherDecimalMark&) {
      return Reading(path, request, ',', true).read();
    }
  });
}

}  // namespace gradloom::data
