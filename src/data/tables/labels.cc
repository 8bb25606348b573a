#include "data/tables/labels.h"

#include "data/classes.h"

namespace gradloom::data {

void LabelColumn::add(const std::string& label, const std::function<std::string()>& place) {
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

Strings LabelColumn::classes(const std::string& path, const TableRequest& request) const {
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

Samples LabelColumn::finish(const Strings& classes, const Locate& locate) {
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

}  // namespace gradloom::data
