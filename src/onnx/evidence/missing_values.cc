#include "onnx/evidence/missing_values.h"

#include <cmath>

#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

// What a tensor holds at the places where the input is NaN.
enum class Holds : std::uint8_t {
  kNumber,
  kTrue,
  kFalse,
  kPerhapsNan,  // it comes from a part of the input, which may have no gaps
  kNan,
};
using enum Holds;

bool is_flag(Holds held) { return held == kTrue || held == kFalse; }
bool is_gap(Holds held) { return held >= kPerhapsNan; }

bool takes_part(const NodeDef& node) {
  return is_any(node, {"Compress", "Gather", "GatherElements", "GatherND", "Slice", "Split"}) ||
         is_ml(node, "ArrayFeatureExtractor");
}

bool only_moves(const NodeDef& node) {
  return takes_part(node) || is_any(node, {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Squeeze",
                                           "Tile", "Transpose", "Unsqueeze"});
}

// Whether its gradient depends on the values of its inputs, so that zero times NaN would be in it.
bool gradient_reads_values(const NodeDef& node) {
  return !only_moves(node) && !is_any(node, {"Add", "Neg", "Sub", "Sum", "Where"});
}

class Tracker {
 public:
  Tracker(const std::string& input, const Names& trained)
      : held_{{input, kNan}}, learnt_(trained.begin(), trained.end()) {}

  void follow(const GraphDef& graph) {
    for (const NodeDef& node : graph.nodes) {
      Holds result = node.is("If") ? after_branches(node) : after(node);
      const bool is_learnt = !is_flag(result) && !is_any(node, {"Shape", "Size"}) && node.reads_any(learnt_);
      const bool enters_gradient = is_learnt && gradient_reads_values(node);
      if (result == kNan && enters_gradient) spoils_gradient_ = true;
      // A part that reaches a layer as it is must be one without gaps, so no later test concerns the input.
      if (result == kPerhapsNan && (enters_gradient || is_any(node, {"Conv", "Gemm", "MatMul"}))) result = kNumber;
      for (const std::string& name : node.outputs) {
        if (name.empty()) continue;
        held_[name] = result;
        if (is_learnt) learnt_.insert(name);
      }
    }
  }

  bool is_safe(const Names& wanted) const { return is_handled_ && !spoils_gradient_ && worst(wanted) != kNan; }

 private:
  Holds of(const std::string& name) const { return held_.contains(name) ? held_.at(name) : kNumber; }
  Holds worst(const Names& names) const {
    Holds found = kNumber;
    for (const std::string& name : names) found = std::max(found, is_gap(of(name)) ? of(name) : kNumber);
    return found;
  }

  Holds handled(Holds before, Holds result) {
    is_handled_ = is_handled_ || (is_gap(before) && !is_gap(result));
    return result;
  }

  Holds after_branches(const NodeDef& node) {
    Holds found = kNumber;
    for (const GraphDef* branch : node.subgraphs()) {
      follow(*branch);
      found = std::max(found, worst(names_of(branch->outputs)));
    }
    return found;
  }

  // Empty unless the node tests for NaN, or combines such tests.
  std::optional<Holds> as_test(const NodeDef& node) const {
    const Holds first = of(input_of(node, 0));
    const Holds second = of(input_of(node, 1));
    if (is_any(node, {"IsNaN", "IsInf", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})) {
      return !is_gap(first) && !is_gap(second) ? kNumber : node.is("IsNaN") ? kTrue : kFalse;
    }
    if (node.is("Not") && is_flag(first)) return first == kTrue ? kFalse : kTrue;
    // A product of flags is how an exporter may spell And.
    if (is_any(node, {"And", "Or"}) || (node.is("Mul") && is_flag(first) && is_flag(second))) {
      const Holds decisive = node.is("Or") ? kTrue : kFalse;
      return first == decisive || second == decisive ? decisive : first == second ? first : kNumber;
    }
    if ((node.is("ReduceMax") && first == kTrue) || (node.is("ReduceMin") && first == kFalse)) return first;
    return is_flag(first) && (only_moves(node) || node.is("NonZero")) ? std::optional(first) : std::nullopt;
  }

  Holds after(const NodeDef& node) {
    if (const std::optional<Holds> flag = as_test(node)) return *flag;
    if (is_any(node, {"Shape", "Size"})) return kNumber;
    const Holds first = of(input_of(node, 0));
    const Holds second = of(input_of(node, 1));
    const Holds gaps = node.is("CastLike") ? worst({input_of(node, 0)}) : worst(node.reads());
    if (is_ml(node, "Imputer") && std::isnan(attribute_or(node, "replaced_value_float", 0.0)))
      return handled(gaps, kNumber);
    if (node.is("Where") && is_flag(first)) return handled(gaps, worst({input_of(node, first == kTrue ? 1 : 2)}));
    // The places that pass a test are kept, or those that fail it are written to.
    if (takes_part(node) && second == kFalse) return handled(gaps, kNumber);
    if (node.is("ScatterND") && second == kTrue) return handled(gaps, worst({input_of(node, 2)}));
    return takes_part(node) ? std::min(gaps, kPerhapsNan) : gaps;
  }

  std::map<std::string, Holds> held_;
  std::set<std::string> learnt_;
  bool is_handled_ = false;
  bool spoils_gradient_ = false;
};

}  // namespace

bool handles_missing(const GraphDef& graph, const std::string& input, const Names& wanted, const Names& trained) {
  GraphDef needed = {.nodes = graph.nodes};
  remove_unneeded_nodes(needed, wanted);
  Tracker tracker(input, trained);
  tracker.follow(needed);
  return tracker.is_safe(wanted);
}

}  // namespace gradloom::onnx
