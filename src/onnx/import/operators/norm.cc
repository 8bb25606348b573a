// The normalisations that have no running statistics.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// The input, with the axes from `axis` on merged into one.
class Rows {
 public:
  explicit Rows(const Context& n)
      : shape_(n[0].shape()),
        axis_(n.axis(n[0].rank(), -1)),
        x_(reshape(at_least_as_named(n, "stash_type", n[0]),
                   chain(sublist(shape_, 0, axis_), Shape{element_count(shape_, axis_, n[0].rank())}))) {}

  Value x() const { return x_; }
  // Whether a scale or a bias is the same for every row, as the composites need.
  bool is_shared(Value factor) const { return !factor || element_count(aligned(factor).shape(), 0, axis_) == 1; }
  Value as_row(Value factor) const {
    if (!factor) return factor;
    return reshape(broadcast_to(squeeze(aligned(factor), iota(0, axis_)), sublist(shape_, axis_)), {x_.dim(-1)});
  }
  Value as_rows(Value factor) const { return reshape(broadcast_to(aligned(factor), shape_), x_.shape()); }
  // One number for each row, with the merged axes back at length one.
  Value as_statistic(const Context& n, Value values) const {
    const DType dtype = n.dtype("stash_type", DType::kF32);
    return convert(unsqueeze(values, iota(axis_, std::ssize(shape_))), dtype);
  }

 private:
  Value aligned(Value factor) const {
    check(broadcast_shapes(factor.shape(), shape_) == shape_, "{} does not broadcast to its input", factor.type());
    return unsqueeze(convert(factor, x_.dtype()), iota(0, std::ssize(shape_) - factor.rank()));
  }

  Shape shape_;
  int64_t axis_;
  Value x_;
};

double epsilon_of(const Context& n) { return n.number("epsilon", 1e-5); }

Value inverse_rms(const Context& n, Value x) { return 1 / sqrt(reduce_mean(square(x), {-1}) + epsilon_of(n)); }

Results layer_normalization(Context& n) {
  const Rows rows(n);
  const Value x = rows.x();
  const Value bias = n.optional(2);
  Value y;
  if (rows.is_shared(n[1]) && rows.is_shared(bias)) {
    y = layer_norm(x, rows.as_row(n[1]), rows.as_row(bias), epsilon_of(n));
  } else {
    y = layer_norm(x, {}, {}, epsilon_of(n)) * rows.as_rows(n[1]);
    if (bias) y = y + rows.as_rows(bias);
  }
  y = reshape(convert(y, n[0].dtype()), n[0].shape());
  if (!n.wants(1) && !n.wants(2)) return y;
  const Value mean = reduce_mean(x, {-1});
  return {y, rows.as_statistic(n, mean), rows.as_statistic(n, inverse_rms(n, x - spread_last(mean, x)))};
}

// The second output is SimplifiedLayerNormalization's.
Results rms_normalization(Context& n) {
  const Rows rows(n);
  Value y = rows.is_shared(n[1]) ? rms_norm(rows.x(), rows.as_row(n[1]), epsilon_of(n))
                                 : rms_norm(rows.x(), {}, epsilon_of(n)) * rows.as_rows(n[1]);
  y = reshape(convert(y, n[1].dtype()), n[0].shape());
  if (!n.wants(1)) return y;
  return {y, rows.as_statistic(n, inverse_rms(n, rows.x()))};
}

// Normalises each sample's runs of channels. The scale and the bias have `factors` entries, each for a run too.
Value normalized_groups(const Context& n, int64_t groups, int64_t factors) {
  const Value x = at_least_as_named(n, "stash_type", n[0]);
  check(groups > 0 && x.dim(1) % groups == 0, "{} channels do not make {} groups", x.dim(1), groups);
  const int64_t sample = element_count(x.shape(), 1, x.rank());
  const Value unit = layer_norm(reshape(x, {x.dim(0), groups, sample / groups}), {}, {}, epsilon_of(n));
  const auto for_channels = [&](Value factor) {
    check(factor.shape() == Shape{factors}, "its scale and bias should have {} entries, found {}", factors,
          factor.type());
    const Value repeated = broadcast(convert(factor, x.dtype()), {factors, x.dim(1) / factors}, {1});
    return broadcast_along(reshape(repeated, {x.dim(1)}), x.shape(), 1);
  };
  const Value scaled = reshape(unit, x.shape()) * for_channels(n[1]);
  return convert(scaled + for_channels(n[2]), n[0].dtype());
}

Results instance_normalization(Context& n) { return normalized_groups(n, n[0].dim(1), n[0].dim(1)); }

Results group_normalization(Context& n) {
  const int64_t groups = n.integer("num_groups");
  check(n[0].dim(1) > 0, "its input {} has no channels", n[0].type());
  return normalized_groups(n, groups, n.opset() < 21 ? groups : n[0].dim(1));
}

Results lp_normalization(Context& n) {
  const int64_t p = n.integer("p", 2);
  check(p == 1 || p == 2, "its p is {}, expected 1 or 2", p);
  const Value x = at_least_f32(n[0]);
  const Ints axes = {n.axis(x.rank(), -1)};
  const Value norm = unsqueeze(p == 1 ? reduce_sum(abs(x), axes) : guarded_root(reduce_sum(square(x), axes)), axes);
  const Value is_zero = equal(norm, 0);
  return convert(select(is_zero, 0, x / select(is_zero, 1, norm)), n[0].dtype());
}

// ONNX's own function takes the variance as E[x^2] - E[x]^2, which cancels.
Results mean_variance_normalization(Context& n) {
  const Value x = at_least_f32(n[0]);
  const bool is_early = n.opset() < 9;
  const Ints listed = is_early && n.flag("across_channels") ? Ints() : n.ints("axes", Ints{0, 2, 3});
  const Ints axes = listed.empty() ? iota(0, x.rank()) : normalize_axes(listed, x.rank());
  const Value centered = x - unsqueeze(reduce_mean(x, axes), axes);
  if (is_early && !n.flag("normalize_variance", true)) return convert(centered, n[0].dtype());
  const Value deviation = guarded_root(reduce_mean(square(centered), axes));
  return convert(centered / unsqueeze(deviation + n.number("epsilon", 1e-9), axes), n[0].dtype());
}

Results local_response_normalization(Context& n) {
  const int64_t size = n.integer("size");
  check(size > 0, "its size is {}", size);
  const Value x = at_least_f32(n[0]);
  // The channels become the one spatial axis of a pooling. No window needs to reach further than there are channels.
  const int64_t channels = x.dim(1);
  const int64_t before = std::min((size - 1) / 2, channels);
  const int64_t after = std::min(size / 2, channels);
  const Value squares = reshape(square(x), {x.dim(0), channels, element_count(x.shape(), 2, x.rank())});
  const Value sums = reshape(sum_pool(squares, {{before + 1 + after}, {1}, {1}, {before}, {after}}), x.shape());
  const Value base = n.number("bias", 1) + sums * (n.number("alpha", 1e-4) / static_cast<double>(size));
  return convert(x * pow(base, -n.number("beta", 0.75)), n[0].dtype());
}

// The rest are ONNX Runtime's normalisations of a sum.

double microsoft_epsilon(const Context& n) { return n.number("epsilon", 1e-12); }

Value vector_at(const Context& n, size_t input) { return n.has(input) ? at_least_f32(n[input]) : Value(); }

Value skip_sum(const Context& n, size_t bias) {
  check(!n.wants(1) && !n.wants(2), "the outputs mean and inv_std_var are not supported");
  const Value x = at_least_f32(n[0]);
  const Value biased = n.has(bias) ? x + vector_at(n, bias) : x;
  return biased + broadcast_to(at_least_f32(n[1]), x.shape());
}

Results with_sum(const Context& n, Value y, Value sum) {
  return {convert(y, n[0].dtype()), Item(), Item(), convert(sum, n[0].dtype())};
}

Results skip_layer_normalization(Context& n) {
  const Value sum = skip_sum(n, 4);
  const Value scale = at_least_f32(n[2]);
  return with_sum(n, layer_norm(sum, scale, vector_at(n, 3), microsoft_epsilon(n)), sum);
}

Results skip_rms_normalization(Context& n) {
  const Value sum = skip_sum(n, 3);
  return with_sum(n, rms_norm(sum, at_least_f32(n[2]), microsoft_epsilon(n)), sum);
}

Results embed_layer_normalization(Context& n) {
  n.disregard({"mask_index_type"});  // which is for shape inference
  check(n[0].rank() == 2, "its input_ids {} should have two axes", n[0].type());
  const auto embedded = [&](size_t table, Value ids) { return at_least_f32(gather(n[table], ids, 0)); };
  Value sum = embedded(2, n[0]);
  sum = sum + embedded(3, n.has(8) ? n[8] : positions(n.builder(), {n[0].dim(1)}));
  if (n.has(1)) sum = sum + embedded(4, n[1]);
  const Value scale = at_least_f32(n[5]);
  const Value y = layer_norm(sum, scale, vector_at(n, 6), microsoft_epsilon(n));
  const Value lengths = n.has(7) ? reduce_sum(convert(equal(n[7], 1), DType::kI32), {1})
                                 : full(n.builder(), {DType::kI32, {n[0].dim(0)}}, 0);
  return {convert(y, n[2].dtype()), lengths, convert(sum, n[2].dtype())};
}

}  // namespace

Operators norm_operators() {
  const Operators standard = {
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      // ONNX Runtime puts this one in the standard domain.
      {"SimplifiedLayerNormalization", rms_normalization},
  };
  constexpr std::string_view kLimits = "the outputs `mean` and `inv_std_var`";
  const Operators microsoft = {
      {"EmbedLayerNormalization", embed_layer_normalization},
      {"SkipLayerNormalization", skip_layer_normalization, {}, kLimits},
      {"SkipSimplifiedLayerNormalization", skip_rms_normalization, {}, kLimits},
  };
  return chain(standard, in_domain("com.microsoft", microsoft));
}

}  // namespace gradloom::onnx
