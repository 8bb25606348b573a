// Operators by which ranks exchange values. Each rank compiles its own graph, so each of these takes a token and gives
// the next, as its first operand and result. No pass can then drop, merge, fold or reorder one on some ranks only.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (token, x...) {mesh_axis, scatters, overlaps} -> token, x...
// Begins to sum each x over the ranks along that axis of the mesh. Where x's flag in `scatters` is set, each rank gets
// only its share of axis 0. The results are for kSumFinish alone. With `overlaps`, other work goes on meanwhile.
extern const Op kSumStart;
// (token, x...) {begins, ends, overlaps} -> token, those rows of each sum
extern const Op kSumFinish;
// (token, x) {mesh_axis, rows} -> token, every rank's share of axis 0, joined
extern const Op kAllGather;
// Between stages. With an `offset` of kDirect they meet at once. Otherwise they copy to and from that place in a slot
// of the register that joins the two.
extern const Op kSend;     // (token, x) {stage, offset} -> token
extern const Op kReceive;  // (token) {stage, offset, dtype, shape} -> token, x
}  // namespace op

constexpr int64_t kDirect = -1;

inline Type token_type() { return {DType::kU8, {}}; }
bool is_collective(const Op& op);

}  // namespace gradloom
