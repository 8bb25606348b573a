#include "text/samples/sequences.h"

#include <algorithm>

namespace gradloom::text {
namespace {

constexpr int64_t kExtentFields = sizeof(Sequences::Extent) / sizeof(int64_t);

}  // namespace

void Sequences::Writer::add(const Sequence& sequence) {
  const int64_t length = std::ssize(sequence.ids);
  Extent extent = {summary_.sum.length, length, summary_.predicts_tokens ? 1 : length, 0};
  for (int64_t position = 1; summary_.predicts_tokens && position < length; ++position) {
    if (sequence.marks[position] == 0) continue;
    extent.needed = position;
    ++extent.counted;
  }
  for (const auto field : {&Extent::length, &Extent::needed, &Extent::counted}) {
    summary_.sum.*field += extent.*field;
    summary_.most.*field = std::max(summary_.most.*field, extent.*field);
  }
  ++summary_.count;
  summary_.greatest_id = std::max(summary_.greatest_id, std::ranges::max(sequence.ids));
  summary_.checksum.add_bytes(&length, sizeof length);
  for (const TokenIds* list : {&sequence.ids, &sequence.marks}) {
    summary_.checksum.add_bytes(list->data(), list->size() * sizeof(TokenId));
  }
  ids_.append(DType::kI32, sequence.ids.data(), length);
  marks_.append(DType::kI32, sequence.marks.data(), length);
  extents_.append(DType::kI64, &extent, kExtentFields);
}

Sequences Sequences::Writer::finish() {
  const int64_t tokens = summary_.sum.length;
  return {summary_, ids_.finish({tokens}), marks_.finish({tokens}), extents_.finish({summary_.count, kExtentFields})};
}

Sequences::Extent Sequences::extent(int64_t number) const {
  Extent extent = {};
  extents_.read(number * kExtentFields, kExtentFields, DType::kI64, &extent);
  return extent;
}

void Sequences::read(const Extent& extent, int64_t length, Field field, std::span<int64_t> row) const {
  std::ranges::fill(row, field == Field::kNextIds ? kUncounted : 0);
  if (field == Field::kIds) ids_.read(extent.begin, length, DType::kI64, row.data());
  // A causal model cannot see the padding anyway, and with a window a mask would leave it no key to attend to.
  if (field == Field::kMask) std::fill_n(row.begin(), summary_.predicts_tokens ? std::ssize(row) : length, 1);
  if (field == Field::kTypes && !summary_.predicts_tokens) marks_.read(extent.begin, length, DType::kI64, row.data());
  if (field != Field::kNextIds) return;
  std::vector<std::uint8_t> counts(std::min(length, extent.length - 1));
  ids_.read(extent.begin + 1, std::ssize(counts), DType::kI64, row.data());
  marks_.read(extent.begin + 1, std::ssize(counts), DType::kU8, counts.data());
  for (size_t position = 0; position < counts.size(); ++position) {
    if (counts[position] == 0) row[position] = kUncounted;
  }
}

}  // namespace gradloom::text
