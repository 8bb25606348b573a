#include "ops/collective.h"

namespace gradloom {
namespace {

// Checks the token, and that each of the other operands has an axis 0 and an entry in the lists of these names.
void check_operands(const Signature& n, std::initializer_list<AttributeKey<Ints>> lists) {
  check(n[0] == token_type(), "the first operand should be a token, {}", token_type());
  for (const AttributeKey<Ints> key : lists) {
    check(n.attributes[key].size() + 1 == n.operands.size(), "expected one of '{}' for each array", key.name);
    for (const Type& type : sublist(n.operands, 1)) check(type.rank() > 0, "{} has no axis 0", type);
  }
}

}  // namespace

const Op op::kSumStart = {
    .name = "sum_start",
    .operands = {2, Arity::kAny},
    .infer =
        [](const Signature& n) {
          check_operands(n, {attr::kScatters});
          return n.operands;
        },
};

const Op op::kSumFinish = {
    .name = "sum_finish",
    .operands = {2, Arity::kAny},
    .infer =
        [](const Signature& n) {
          check_operands(n, {attr::kBegins, attr::kEnds});
          Types types = n.operands;
          for (size_t i = 1; i < types.size(); ++i) {
            const int64_t begin = n.attributes[attr::kBegins][i - 1];
            const int64_t end = n.attributes[attr::kEnds][i - 1];
            check(begin >= 0 && begin <= end && end <= n[i].shape[0], "{} has no rows {} to {}", n[i], begin, end);
            types[i].shape[0] = end - begin;
          }
          return types;
        },
};

const Op op::kAllGather = {
    .name = "all_gather",
    .operands = {2},
    .infer = [](const Signature& n) -> Types {
      check_operands(n, {});
      check(n[1].rank() > 0, "{} has no axis 0", n[1]);
      return {n[0], {n[1].dtype, chain(Shape{n.attributes[attr::kRows]}, sublist(n[1].shape, 1))}};
    },
};

const Op op::kSend = {
    .name = "send",
    .operands = {2},
    .infer = [](const Signature& n) -> Types {
      check_operands(n, {});
      return {n[0]};
    },
};

const Op op::kReceive = {
    .name = "receive",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      check_operands(n, {});
      return {n[0], {n.attributes[attr::kDtype], n.attributes[attr::kShape]}};
    },
};

bool is_collective(const Op& op) {
  return &op == &op::kSumStart || &op == &op::kSumFinish || &op == &op::kAllGather || &op == &op::kSend ||
         &op == &op::kReceive;
}

}  // namespace gradloom
