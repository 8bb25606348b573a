// A language model that is asked for one token after another.
#pragma once

#include "dataset/texts.h"
#include "network/network.h"
#include "program/program.h"

namespace gradloom {

// A program has one shape, so the cache is a buffer of which the mask hides a part. Files differ in which end of it
// they expect to be filled, and some allow neither. So the first use of the cache repeats a token whose scores are
// known.
class Decoder {
 public:
  // The sequences will have from `start` to `limit` tokens.
  Decoder(onnx::Model model, int64_t start, int64_t limit, const RunOptions& options);

  // The logits of the token after these. Each call has the tokens of the last, and one more.
  std::vector<double> next(const Ints& ids);

 private:
  enum class Cache : std::uint8_t { kUntried, kAtEnd, kAtStart, kNone };

  Arrays token_arrays(const Ints& ids, int64_t length) const;
  std::vector<Tensor> run(const Network& network, Program& program, const Arrays& arrays, int64_t position);
  std::vector<Tensor> run_all(const Ints& ids);
  std::vector<Tensor> run_last(const Ints& ids);
  void keep(const std::vector<Tensor>& outputs, Interval positions);
  void try_cache(const Ints& ids, const std::vector<Tensor>& known);

  const RunOptions& options_;
  int64_t limit_;
  std::map<std::string, text::Field> fields_;
  std::optional<int64_t> fixed_length_;
  std::vector<onnx::Port> pasts_;  // the outputs after the logits are their next values
  Workspace workspace_;
  std::optional<Network> plain_;
  std::optional<Network> cached_;
  Program plain_program_;
  Program cached_program_;
  bool is_exact_ = false;  // padding would change its results
  Cache cache_ = Cache::kNone;
  Arrays past_;
  int64_t capacity_ = 0;  // in positions
};

}  // namespace gradloom
