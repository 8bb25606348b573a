// A batch of texts in the parts that are computed, which have little padding and few shapes.
//
// A language model that can be packed gets rows that hold several sequences end to end. Any other model gets the
// sequences sorted by length, some at a time, padded to one of a few lengths.
#pragma once

#include "dataset/texts.h"
#include "network/bins.h"
#include "network/network.h"

namespace gradloom {

// Its arrays are the network's ports'. If it is packed, two follow: each token's position, and the tokens that count,
// to which the target belongs. For a loss that ranks sequences, two more follow: the sequence of the batch that each
// target belongs to, and how many sequences each row holds.
struct TextPart {
  Batch batch;
  int64_t first = 0;  // where it begins among the batch's sequences, for its random numbers
  std::vector<Tensor> arrays;
};

class TextCutter {
 public:
  // `micro_batches` makes the parts smaller. The batch must outlive it.
  TextCutter(const Network& network, const LoadedBatch& loaded, int64_t micro_batches, const Mesh& mesh);

  // Whether every batch is one part.
  bool keeps_whole() const { return !packs_ && count_ == 1; }
  std::vector<TextPart> cut() const;
  // Of the shape that takes the most memory, in any batch. What it holds does not matter.
  TextPart largest() const;
  // All the samples in their order, with less padding.
  TextPart trimmed() const { return padded(iota(0, std::ssize(extents_)), 0); }

 private:
  BinPacker packer() const;
  int64_t padded_length(int64_t tokens) const;
  TextPart padded(const Ints& sequences, int64_t length) const;
  TextPart packed(const Bin& bin) const;
  void add_ranking(const Shape& shape, const Ints& slots, const Ints& members, TextPart& part) const;

  const Network& network_;
  const LoadedBatch& loaded_;
  const Texts& texts_;
  int64_t micro_batches_;
  int64_t data_ranks_;
  bool is_exact_;  // every part has the length of the batch's longest
  bool packs_;
  int64_t count_;  // of the parts, unless it packs
  std::vector<text::Sequences::Extent> extents_;
};

}  // namespace gradloom
