#include "network/padding.h"

#include "network/influence.h"
#include "onnx/edit/uses.h"
#include "onnx/evidence/exporter.h"
#include "onnx/evidence/hints.h"

namespace gradloom {
namespace {

using data::Samples;
using enum onnx::Strength;

enum Meaning : int64_t { kNothing, kPadsWithZero, kPadsWithOthers };

bool is_binary(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return value == 0 || value == 1; });
}

bool is_additive(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return value == 0 || value <= onnx::kHiddenScore; }) &&
         !is_binary(values);
}

// What one reading of an array would leave out.
struct Gaps {
  Meaning meaning;
  bool are_at_ends = true;
  bool hold_one_value = true;  // in the target, as a filler does
  bool drop_labels = false;    // that would count otherwise
  bool empty_a_sample = false;
};

class Finder {
 public:
  Finder(const Sequences& sequences, onnx::Inquiry& inquiry)
      : s_(sequences), inquiry_(inquiry), uses_(sequences.model) {}

  // The model's inputs go first, since a mask that only the loss reads may leave out more than they do.
  Padding run() {
    onnx::Names names = s_.inputs;
    std::ranges::stable_partition(names, [&](const std::string& name) { return is_named(name); });
    for (const auto& [name, array] : s_.arrays) {
      if (!onnx::has(names, name) && name != s_.loss.target && (is_named(name) || name == s_.loss.padding_mask))
        names.push_back(name);
    }
    for (const std::string& name : names) {
      if (!may_be_mask(name) || (!found_.mask.empty() && is_input(name) && name != s_.loss.padding_mask)) continue;
      if (target_.empty()) target_ = some_rows(s_.target());
      const Meaning meaning = settle(name);
      if (meaning == kNothing) continue;
      found_ = {name, meaning == kPadsWithZero};
      counted_ = found_.counted_in(s_.arrays.at(name), s_.length());
      check(any(counted_), "'{}' hides every position from the model; give it the opposite values", name);
    }
    return found_;
  }

 private:
  static bool is_named(const std::string& name) { return onnx::has_part(name, {"mask", "Mask"}); }
  bool is_input(const std::string& name) const { return onnx::has(s_.inputs, name); }

  // A model that finds the padding by itself compares its token ids with 0.
  bool is_compared_with_zero(const std::string& name) const {
    return std::ranges::any_of(uses_.of(name), [&](const onnx::Use& use) {
      const std::optional<Tensor> other =
          use.is({"Equal"}) ? onnx::known_value(*use.graph, onnx::input_of(*use.node, 1 - use.input)) : std::nullopt;
      return other && other->size() == 1 && to_doubles(*other)[0] == 0;
    });
  }

  bool may_be_mask(const std::string& name) const {
    const Samples& array = s_.arrays.at(name);
    if (array.is_decoded() || onnx::has(s_.whole, name) || array.shape().empty() ||
        array.count() != s_.target().count())
      return false;
    if (name == s_.loss.padding_mask) return array.shape().size() == 1 || array.sample_size() % s_.length() == 0;
    if (array.shape().size() == 1) return is_integer(array.dtype()) && onnx::has_part(name, {"len", "Len"});
    const bool is_row = array.sample_size() == s_.length() && contains(array.shape(), s_.length());
    const bool is_square = squeezed(sublist(array.shape(), 1)) == Shape(2, s_.length());
    if (name == "token_type_ids" || !(is_row || (is_square && is_named(name)))) return false;
    const std::vector<double> values = some_rows(array);
    return is_binary(values) || is_additive(values) || (is_integer(array.dtype()) && is_compared_with_zero(name));
  }

  Gaps gaps_of(const std::string& name, Meaning meaning) const {
    const int64_t length = s_.length();
    const Flags counted = Padding{name, meaning == kPadsWithZero}.counted_in(s_.arrays.at(name), length);
    Gaps gaps = {meaning};
    for (int64_t first = 0; first < std::ssize(counted); first += length) {
      int64_t runs = 0;
      for (int64_t i = first; i < first + length; ++i) runs += counted[i] && (i == first || !counted[i - 1]) ? 1 : 0;
      gaps.are_at_ends &= runs <= 1;
      gaps.empty_a_sample |= runs == 0;
    }
    const int64_t stride = dense_strides(s_.target().shape())[s_.axis];
    std::optional<double> filler;
    for (int64_t i = 0; i < std::ssize(target_); ++i) {
      const int64_t position = i / s_.target().sample_size() * length + i / stride % length;
      if (counted[position]) continue;
      if (!filler) filler = target_[i];
      gaps.hold_one_value &= target_[i] == *filler;
      gaps.drop_labels |=
          target_[i] != static_cast<double>(s_.loss.ignore_index) && (counted_.empty() || counted_[position]);
    }
    return gaps;
  }

  // Prefers the reading under which no sample is all padding.
  Gaps likeliest_gaps(const std::string& name) const {
    const Gaps zeros = gaps_of(name, kPadsWithZero);
    const Gaps others = gaps_of(name, kPadsWithOthers);
    const bool is_flipped = zeros.empty_a_sample && !others.empty_a_sample && s_.arrays.at(name).shape().size() > 1;
    return is_flipped || is_additive(some_rows(s_.arrays.at(name))) ? others : zeros;
  }

  std::optional<Meaning> convention_for(const std::string& name, const Gaps& gaps) const {
    const bool is_decoded = onnx::has(s_.inputs, "decoder_input_ids");
    if (!is_input(name) || !s_.is_by_position || !name.ends_with("attention_mask") ||
        !(is_decoded || onnx::has(s_.inputs, "input_ids"))) {
      return std::nullopt;
    }
    if (name != (is_decoded ? "decoder_attention_mask" : "attention_mask")) return kNothing;
    // PyTorch's own layers take flags that are true for the padding.
    const bool is_usual = gaps.meaning == kPadsWithZero && s_.arrays.at(name).dtype() != DType::kBool;
    return is_usual ? std::optional(kPadsWithZero) : std::nullopt;
  }

  onnx::Evidence<int64_t> weigh(const std::string& name, Gaps& gaps) const {
    onnx::Evidence<int64_t> evidence;
    if (const std::optional<Meaning> usual = convention_for(name, gaps)) {
      evidence.add(kProof, *usual, "as in every model of the transformers library");
      return evidence;
    }
    const Samples& array = s_.arrays.at(name);
    const std::vector<double> values = some_rows(array);
    const bool is_flags = array.shape().size() > 1 && (is_binary(values) || is_additive(values));
    const std::optional<Hiding> hiding = is_input(name) && is_flags && array.shape().size() == 2
                                             ? try_mask(s_.model, s_.loss.output, s_.arrays, name, s_.aligned_inputs(),
                                                        is_additive(values) ? std::ranges::min(values) : 1)
                                             : std::nullopt;
    const bool hides = hiding && hiding->value;
    if (hides) gaps = gaps_of(name, hiding->value == 0 ? kPadsWithZero : kPadsWithOthers);
    // A mask that blanks an input may hide just what the model is to fill in, as in masked language modelling.
    const bool attends = hides && !hiding->blanks;
    const bool is_suspect = hides || (s_.is_by_position && (is_named(name) || !is_flags));
    if (attends ? gaps.are_at_ends || gaps.hold_one_value
                : hides && gaps.are_at_ends && gaps.hold_one_value && s_.is_by_position) {
      evidence.add(kProof, gaps.meaning, "by trial");
    } else if (!gaps.drop_labels || (hiding && !hiding->has_positions)) {
      evidence.add(kProof, kNothing, "it would leave out no label");
    } else if (is_input(name) && !attends && !(gaps.are_at_ends && is_suspect)) {
      evidence.add(kProof, kNothing, "it does not look like padding");
    }
    return evidence;
  }

  Meaning settle(const std::string& name) const {
    const std::string& given = s_.loss.padding_mask;
    Gaps gaps = likeliest_gaps(name);
    const onnx::Evidence<int64_t> evidence =
        given.empty() || given == name ? weigh(name, gaps) : onnx::Evidence<int64_t>();
    const std::optional<int64_t> option =
        given.empty() ? std::nullopt : std::optional<int64_t>(given == name ? gaps.meaning : kNothing);
    if (const auto fact = inquiry_.settle({"padding", name}, evidence, option))
      return static_cast<Meaning>(fact->value);
    const std::string where = s_.arrays.at(name).shape().size() == 1
                                  ? strf("beyond the lengths in '{}'", name)
                                  : strf("where '{}' is {}0", name, gaps.meaning == kPadsWithZero ? "" : "not ");
    inquiry_.ask({strf("Are the positions {} padding, which the loss on '{}' leaves out? They look like it, but the "
                       "model does not prove it.",
                       where, s_.loss.target),
                  {name, s_.loss.target},
                  {spell_option("--padding-mask", name), "--padding-mask none"}});
    return kNothing;
  }

  const Sequences& s_;
  onnx::Inquiry& inquiry_;
  std::vector<double> target_;  // some_rows(), once an array may be a mask
  onnx::Uses uses_;
  Padding found_;
  Flags counted_;  // by what was found so far
};

}  // namespace

onnx::Names Sequences::aligned_inputs() const {
  onnx::Names names = inputs;
  std::erase_if(names, [&](const std::string& name) {
    const Samples& array = arrays.at(name);
    return array.is_decoded() || array.shape().size() < 2 || array.count() != target().count() ||
           array.shape()[1] != length();
  });
  return names;
}

Flags Padding::counted_in(const Samples& array, int64_t length) const {
  const std::vector<double> values = some_rows(array);
  const int64_t width = array.sample_size();
  Flags counted(values.size() / width * length);
  if (array.shape().size() == 1) {
    for (int64_t i = 0; i < std::ssize(counted); ++i) counted[i] = static_cast<double>(i % length) < values[i / length];
    return counted;
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if ((values[i] != 0) == is_zero) counted[i / width * length + i % length] = true;
  }
  return counted;
}

std::vector<double> some_rows(const Samples& array) {
  constexpr int64_t kSamples = 256;
  Ints samples;
  for (int64_t i = 0; i < array.count(); i += ceil_div(array.count(), kSamples)) samples.push_back(i);
  std::vector<double> values(samples.size() * array.sample_size());
  array.read(samples, data::kPlain, DType::kF64, values.data());
  return values;
}

Padding find_padding(const Sequences& sequences, onnx::Inquiry& inquiry) { return Finder(sequences, inquiry).run(); }

}  // namespace gradloom
