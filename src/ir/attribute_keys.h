// The attributes' names in the text form, and their types. Each operator's header says which it has.
#pragma once

#include <string_view>

#include "base/tensor.h"

namespace gradloom {

template <class T>
struct AttributeKey {
  std::string_view name;
};

namespace attr {

constexpr AttributeKey<int64_t> kAxis{"axis"};
constexpr AttributeKey<Ints> kAxes{"axes"};
constexpr AttributeKey<Ints> kShape{"shape"};
constexpr AttributeKey<Ints> kPermutation{"permutation"};
constexpr AttributeKey<Ints> kStarts{"starts"};
constexpr AttributeKey<Ints> kSteps{"steps"};
constexpr AttributeKey<Tensor> kValue{"value"};
constexpr AttributeKey<DType> kTo{"to"};
constexpr AttributeKey<DType> kDtype{"dtype"};
constexpr AttributeKey<bool> kDescending{"descending"};

// Products and windows
constexpr AttributeKey<bool> kTransposeA{"transpose_a"};
constexpr AttributeKey<bool> kTransposeB{"transpose_b"};
constexpr AttributeKey<Ints> kSize{"size"};
constexpr AttributeKey<Ints> kStrides{"strides"};
constexpr AttributeKey<Ints> kDilations{"dilations"};
constexpr AttributeKey<Ints> kPadsBegin{"pads_begin"};
constexpr AttributeKey<Ints> kPadsEnd{"pads_end"};
constexpr AttributeKey<int64_t> kGroups{"groups"};

// Quantized weights
constexpr AttributeKey<int64_t> kBits{"bits"};
constexpr AttributeKey<int64_t> kColumns{"columns"};
constexpr AttributeKey<Ints> kBlock{"block"};
constexpr AttributeKey<Tensor> kLevels{"levels"};
constexpr AttributeKey<bool> kHighFirst{"high_first"};
constexpr AttributeKey<bool> kHasZeros{"has_zeros"};

// Norms, losses and attention
constexpr AttributeKey<double> kEpsilon{"epsilon"};
constexpr AttributeKey<int64_t> kIgnoreIndex{"ignore_index"};
constexpr AttributeKey<double> kScale{"scale"};
constexpr AttributeKey<bool> kHides{"hides"};
constexpr AttributeKey<int64_t> kGuard{"guard"};
constexpr AttributeKey<bool> kCausal{"causal"};
constexpr AttributeKey<int64_t> kClasses{"classes"};

// Regions and custom operators
constexpr AttributeKey<bool> kRecompute{"recompute"};
constexpr AttributeKey<int64_t> kCarried{"carried"};
constexpr AttributeKey<int64_t> kScanned{"scanned"};
constexpr AttributeKey<int64_t> kLength{"length"};
constexpr AttributeKey<bool> kReverse{"reverse"};
constexpr AttributeKey<bool> kIndependent{"independent"};
constexpr AttributeKey<int64_t> kInputs{"inputs"};

// Collectives
constexpr AttributeKey<int64_t> kMeshAxis{"mesh_axis"};
constexpr AttributeKey<Ints> kScatters{"scatters"};
constexpr AttributeKey<Ints> kBegins{"begins"};
constexpr AttributeKey<Ints> kEnds{"ends"};
constexpr AttributeKey<bool> kOverlaps{"overlaps"};
constexpr AttributeKey<int64_t> kRows{"rows"};
constexpr AttributeKey<int64_t> kStage{"stage"};
constexpr AttributeKey<int64_t> kOffset{"offset"};

}  // namespace attr
}  // namespace gradloom
