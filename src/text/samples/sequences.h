// Token sequences of many lengths, which stay in a temporary file once they are many.
#pragma once

#include "store/checksum.h"
#include "store/stored_array.h"
#include "text/tokenizer/tokenizer.h"

namespace gradloom::text {

// The label of a position that does not count.
constexpr int64_t kUncounted = -100;

struct Sequence {
  TokenIds ids;
  // For each token: whether it is to be predicted, or for an encoder its type.
  TokenIds marks;
  int64_t left_out = 0;  // the tokens that have been cut from it
};

// What an array that is made from sequences holds at each position.
enum class Field : std::uint8_t { kIds, kMask, kTypes, kNextIds };

// Each sample is a group of as many sequences, such as a chosen and a rejected answer. Sequence i of sample s has the
// number s * group + i.
class Sequences {
 public:
  struct Extent {
    int64_t begin;
    int64_t length;
    int64_t needed;   // the positions that a loss depends on: for a language model, those up to its last prediction
    int64_t counted;  // the predictions
  };

  // Of all the sequences.
  struct Summary {
    bool predicts_tokens = false;
    int64_t group = 1;
    int64_t count = 0;
    Extent sum = {};
    Extent most = {};
    TokenId greatest_id = 0;
    data::Checksum checksum;
  };

  class Writer {
   public:
    Writer(bool predicts_tokens, int64_t group) : summary_{predicts_tokens, group} {}
    void add(const Sequence& sequence);
    Sequences finish();

   private:
    Summary summary_;
    data::Spool ids_{DType::kI32};
    data::Spool marks_{DType::kU8};
    data::Spool extents_{DType::kI64};
  };

  const Summary& summary() const { return summary_; }
  Extent extent(int64_t number) const;
  // Fills `row`: with the sequence's first `length` positions, and then with padding.
  void read(const Extent& extent, int64_t length, Field field, std::span<int64_t> row) const;

 private:
  Sequences(const Summary& summary, data::StoredArray ids, data::StoredArray marks, data::StoredArray extents)
      : summary_(summary), ids_(std::move(ids)), marks_(std::move(marks)), extents_(std::move(extents)) {}

  Summary summary_;
  data::StoredArray ids_;
  data::StoredArray marks_;
  data::StoredArray extents_;
};

}  // namespace gradloom::text
