// Einstein summation, as batched matrix products from left to right.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// An axis's label is its letter. Under an ellipsis it is its negative position from the ellipsis's end, so that axes
// which broadcast together have the same one.
struct Term {
  Value value;
  Ints labels;
};

constexpr std::string_view kEllipsis = "...";

Ints parse_labels(std::string text, int64_t ellipsis_rank) {
  const size_t dots = text.find(kEllipsis);
  if (dots != std::string::npos) text.erase(dots, kEllipsis.size());
  for (const char c : text) {
    check((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'), "its equation has a label that is no letter");
  }
  Ints letters(text.begin(), text.end());
  if (dots == std::string::npos) return letters;
  const auto at = static_cast<int64_t>(dots);
  return chain(sublist(letters, 0, at), iota(-ellipsis_rank, 0), sublist(letters, at));
}

std::vector<Term> parse_terms(const std::string& text, const Values& operands) {
  const int64_t count = std::ranges::count(text, ',') + 1;
  check(count == std::ssize(operands), "its equation has {} terms for {} inputs", count, operands.size());
  std::vector<Term> terms;
  size_t begin = 0;
  for (const Value operand : operands) {
    const std::string term = text.substr(begin, text.find(',', begin) - begin);
    begin += term.size() + 1;
    const int64_t unnamed = std::max<int64_t>(operand.rank() - std::ssize(parse_labels(term, 0)), 0);
    terms.push_back({operand, parse_labels(term, unnamed)});
    check(std::ssize(terms.back().labels) == operand.rank(), "the term '{}' does not fit {}", term, operand.type());
  }
  return terms;
}

Ints subscripts_of(const std::vector<Term>& terms) {
  Ints labels;
  for (const Term& term : terms) labels = chain(labels, term.labels);
  return labels;
}

// Without an arrow, the result has the ellipsis, then the letters that occur once, in alphabetical order.
Ints result_labels(const std::optional<std::string>& text, const Ints& given) {
  const int64_t ellipsis_rank = -std::ranges::min(chain(given, Ints{0}));
  if (!text) {
    Ints labels = iota(-ellipsis_rank, 0);
    for (int64_t letter = 'A'; letter <= 'z'; ++letter) {
      if (std::ranges::count(given, letter) == 1) labels.push_back(letter);
    }
    return labels;
  }
  Ints labels = parse_labels(*text, ellipsis_rank);
  for (const int64_t label : labels) {
    check(contains(given, label) && std::ranges::count(labels, label) == 1,
          "the result's labels '{}' should be distinct, and each be an input's", *text);
  }
  return labels;
}

Ints among(Ints labels, const Ints& others) {
  std::erase_if(labels, [&](int64_t label) { return !contains(others, label); });
  return labels;
}

Ints except(Ints labels, const Ints& others) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label); });
  return labels;
}

Ints axes_of(const Term& term, Ints labels) {
  for (int64_t& label : labels) label = std::ranges::find(term.labels, label) - term.labels.begin();
  return labels;
}

Shape lengths_of(const Term& term, const Ints& labels) { return pick(term.value.shape(), axes_of(term, labels)); }

// Takes the diagonal wherever a label is repeated.
Term with_distinct_labels(const Term& term) {
  const Value x = term.value;
  const Ints firsts = axes_of(term, term.labels);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (firsts[axis] == axis) continue;
    const int64_t length = x.dim(axis);
    check(x.dim(firsts[axis]) == length, "a label is repeated on axes of {} that differ in length", x.type());
    const Ints pair = {firsts[axis], axis};
    const Shape rest = without(x.shape(), pair);
    const Value flat =
        reshape(transpose(x, chain(without(iota(0, x.rank()), pair), pair)), chain(rest, Shape{length * length}));
    const Value diagonal =
        slice(flat, chain(rest, Shape{length}), Ints(flat.rank(), 0), chain(Ints(rest.size(), 1), Ints{length + 1}));
    return with_distinct_labels({diagonal, chain(without(term.labels, pair), Ints{term.labels[axis]})});
  }
  return term;
}

// An axis of length one broadcasts against the other terms, which is the same as not having it.
void drop_broadcast_axes(std::vector<Term>& terms) {
  std::map<int64_t, Shape> lengths;
  for (const Term& term : terms) {
    for (const int64_t label : term.labels) {
      lengths[label] = broadcast_shapes(lengths[label], lengths_of(term, {label}));
    }
  }
  for (Term& term : terms) {
    Ints axes;
    for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
      if (lengths[term.labels[axis]][0] != term.value.dim(axis)) axes.push_back(axis);
    }
    term = {squeeze(term.value, axes), without(term.labels, axes)};
  }
}

Term summed_down_to(const Term& term, const Ints& needed) {
  const Ints axes = axes_of(term, except(term.labels, needed));
  if (axes.empty()) return term;
  return {convert(reduce_sum(at_least_f32(term.value), axes), term.value.dtype()), without(term.labels, axes)};
}

Value as_matrices(const Term& term, const Ints& batch, const Ints& rows, const Ints& columns) {
  const Shape matrix = {element_count(lengths_of(term, rows)), element_count(lengths_of(term, columns))};
  return reshape(transpose(term.value, axes_of(term, chain(batch, rows, columns))),
                 chain(lengths_of(term, batch), matrix));
}

// The product of two terms, summed over the labels that are not needed later.
Term contract(Term a, Term b, const Ints& needed) {
  a = summed_down_to(a, chain(needed, b.labels));
  b = summed_down_to(b, chain(needed, a.labels));
  const Ints shared = among(a.labels, b.labels);
  const Ints batch = among(shared, needed);
  const Ints inner = except(shared, needed);
  const Ints rows = except(a.labels, shared);
  const Ints columns = except(b.labels, shared);
  const Value left = as_matrices(a, batch, rows, inner);
  const Value right = as_matrices(b, batch, inner, columns);
  const Shape shape = chain(lengths_of(a, chain(batch, rows)), lengths_of(b, columns));
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape), chain(batch, rows, columns)};
}

Results einsum(Context& n) {
  std::string equation = n.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_terms(equation.substr(0, arrow), n.inputs());
  const Ints labels = result_labels(
      arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)), subscripts_of(terms));
  for (Term& term : terms) term = with_distinct_labels(term);
  drop_broadcast_axes(terms);

  std::map<int64_t, size_t> last_uses;
  for (size_t i = 0; i < terms.size(); ++i) {
    for (const int64_t label : terms[i].labels) last_uses[label] = i;
  }
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Ints needed = labels;
    for (const auto& [label, last_use] : last_uses) {
      if (last_use > i) needed.push_back(label);
    }
    result = contract(result, terms[i], needed);
  }
  result = summed_down_to(result, labels);
  return transpose(result.value, axes_of(result, labels));
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", einsum}}; }

}  // namespace gradloom::onnx
