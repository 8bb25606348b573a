#include "network/text_parts.h"

#include <bit>

#include "training/ranking.h"

namespace gradloom {
namespace {

using text::Field;

// More tokens at a time take more memory, and make the products no faster.
constexpr int64_t kPackedTokens = 512;
// Fewer, since the texts of a smaller part are more alike in length.
constexpr int64_t kPaddedTokens = 384;

// On average, in a full batch.
int64_t tokens_in_batch(const Network& network, const text::Sequences::Summary& all) {
  return std::min(network.batch_size() * all.group, all.count) * ceil_div(all.sum.needed, all.count);
}

void add_array(const Tensor& array, TextPart& part) {
  part.batch.types.push_back(type_of(array));
  part.batch.data.push_back(part.arrays.emplace_back(array).data());
}

void add_ints(DType dtype, const Shape& shape, const Ints& values, TextPart& part) {
  add_array(from_ints({dtype, shape}, values), part);
}

}  // namespace

TextCutter::TextCutter(const Network& network, const LoadedBatch& loaded, int64_t micro_batches, const Mesh& mesh)
    : network_(network),
      loaded_(loaded),
      texts_(*loaded.texts),
      micro_batches_(micro_batches),
      data_ranks_(mesh[kDataAxis]),
      is_exact_(network.needs_exact_length(texts_)),
      packs_(mesh[kStageAxis] == 1 && !is_exact_ && network.can_pack()),
      count_(micro_batches) {
  const text::Sequences::Summary& all = texts_.sequences.summary();
  for (const int64_t sample : loaded.numbers) {
    for (int64_t i = 0; i < all.group; ++i) extents_.push_back(texts_.sequences.extent(sample * all.group + i));
  }
  // A pipeline's schedule is for the parts that were asked for.
  if (mesh[kStageAxis] == 1 && network.may_cut_batches() && !texts_.fixed_length) {
    count_ = std::max(count_, tokens_in_batch(network, all) / (kPaddedTokens * data_ranks_));
  }
}

BinPacker TextCutter::packer() const {
  const text::Sequences::Summary& all = texts_.sequences.summary();
  const int64_t share = tokens_in_batch(network_, all) * 5 / 4 / data_ranks_;
  return {std::min(share, kPackedTokens) / micro_batches_,
          static_cast<double>(all.sum.counted) / static_cast<double>(all.sum.needed),
          {all.most.needed, all.most.counted}};
}

// 8, 16, 24, 32, 48, 64, 96 and so on, but no more than the longest, which is known to suit the model.
int64_t TextCutter::padded_length(int64_t tokens) const {
  const auto step = static_cast<int64_t>(std::max<std::uint64_t>(std::bit_floor<std::uint64_t>(tokens) / 2, 8));
  if (is_exact_) return std::max(tokens, std::ranges::max(extents_, {}, &text::Sequences::Extent::length).length);
  return texts_.fixed_length.value_or(std::min(round_up(tokens, step), texts_.sequences.summary().most.length));
}

std::vector<TextPart> TextCutter::cut() const {
  Ints order = iota(0, std::ssize(extents_));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return extents_[i].needed; });
  std::vector<TextPart> parts;
  if (packs_) {
    std::vector<Load> loads;
    for (const int64_t i : order) loads.push_back({extents_[i].needed, extents_[i].counted});
    for (Bin& bin : packer().pack(loads, data_ranks_)) {
      for (Ints& row : bin.rows) row = pick(order, row);
      parts.push_back(packed(bin));
    }
    return parts;
  }
  const int64_t count = std::min(count_, std::ssize(order));
  for (int64_t part = 0; part < count; ++part) {
    const Interval own = Interval::share(std::ssize(order), part, count);
    parts.emplace_back(padded(sublist(order, own.begin, own.end), 0)).first = own.begin;
  }
  return parts;
}

TextPart TextCutter::largest() const {
  if (packs_) return packed({packer().largest(), std::vector<Ints>(data_ranks_)});
  return padded(Ints(ceil_div(std::ssize(extents_), count_), 0), texts_.sequences.summary().most.length);
}

TextPart TextCutter::padded(const Ints& sequences, int64_t length) const {
  const bool has_loss = !network_.losses().empty();
  const auto used = [&](int64_t i) { return has_loss ? extents_[i].needed : extents_[i].length; };
  for (const int64_t i : sequences) length = std::max(length, used(i));
  length = padded_length(length);
  const int64_t rows = std::ssize(sequences);
  const int64_t group = texts_.sequences.summary().group;

  TextPart part = {{.whole_samples = has_loss ? std::ssize(extents_) : 0}};
  for (size_t port = 0; port < network_.ports().size(); ++port) {
    const Tensor& whole = loaded_.buffers[port];
    if (const auto field = texts_.fields.find(network_.ports()[port].name); field != texts_.fields.end()) {
      Ints values(rows * length);
      for (int64_t row = 0; const int64_t i : sequences) {
        texts_.sequences.read(extents_[i], used(i), field->second, std::span(values).subspan(row++ * length, length));
      }
      add_ints(whole.dtype(), {rows, length}, values, part);
    } else if (loaded_.has_samples[port]) {
      add_array(Tensor(whole.dtype(), chain(Shape{rows}, sublist(whole.shape(), 1))), part);
      for (std::byte* next = part.arrays.back().data(); const int64_t i : sequences) {
        const Tensor sample = rows_of(whole, i / group, i / group + 1);
        next = std::copy_n(sample.data(), sample.bytes(), next);
      }
    } else {
      add_array(whole, part);
    }
  }
  const bool is_by_token = texts_.sequences.summary().predicts_tokens;
  Ints slots;
  for (const int64_t i : sequences) slots.insert(slots.end(), is_by_token ? length : 1, i);
  add_ranking(is_by_token ? Shape{rows, length} : Shape{rows}, slots, Ints(rows, 1), part);
  return part;
}

// Each token of padding is a sequence of its own, at position 0.
TextPart TextCutter::packed(const Bin& bin) const {
  const int64_t rows = std::ssize(bin.rows);
  const auto [tokens, counted] = bin.size;
  Ints ids(rows * tokens);
  Ints positions(rows * tokens);
  Ints labels(rows * counted, text::kUncounted);
  Ints wanted(rows * counted);
  Ints slots(rows * counted);
  Ints members;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t token = 0;
    int64_t label = row * counted;
    for (const int64_t i : bin.rows[row]) {
      const int64_t length = extents_[i].needed;
      Ints next(length);
      texts_.sequences.read(extents_[i], length, Field::kIds, std::span(ids).subspan(row * tokens + token, length));
      texts_.sequences.read(extents_[i], length, Field::kNextIds, next);
      for (int64_t position = 0; position < length; ++position, ++token) {
        positions[row * tokens + token] = position;
        if (next[position] == text::kUncounted) continue;
        labels[label] = next[position];
        wanted[label] = token;
        slots[label++] = i;
      }
    }
    members.push_back(std::ssize(bin.rows[row]));
  }

  const int64_t longest = std::clamp<int64_t>(texts_.sequences.summary().most.needed, 2, tokens);
  TextPart part = {{.longest_packed = texts_.fixed_length.value_or(longest)}};
  for (size_t port = 0; port < network_.ports().size(); ++port) {
    const Field field = texts_.fields.at(network_.ports()[port].name);
    const DType dtype = loaded_.buffers[port].dtype();
    // The others are constants of the packed graph.
    field == Field::kIds       ? add_ints(dtype, {rows, tokens}, ids, part)
    : field == Field::kNextIds ? add_ints(dtype, {rows, counted}, labels, part)
                               : add_ints(dtype, {rows, 1}, Ints(rows), part);
  }
  add_ints(DType::kI64, {rows, tokens}, positions, part);
  add_ints(DType::kI64, {rows, counted}, wanted, part);
  add_ranking({rows, counted}, slots, members, part);
  return part;
}

void TextCutter::add_ranking(const Shape& shape, const Ints& slots, const Ints& members, TextPart& part) const {
  if (std::ranges::none_of(network_.losses(), ranks_sequences)) return;
  part.batch.whole_samples = std::ssize(extents_);
  add_ints(DType::kI64, shape, slots, part);
  add_ints(DType::kF64, {std::ssize(members)}, members, part);
}

}  // namespace gradloom
