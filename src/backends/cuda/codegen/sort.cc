// A merge sort in which each key finds its own place, by counting the keys of the other runs that go before it. No
// thread waits for another.
#include "backends/cuda/codegen/sort.h"

#include "backends/cuda/codegen/code.h"

namespace gradloom::cuda {
namespace {

// The runs that one pass merges. Those of the first are single keys.
constexpr int64_t kFirstWays = 64;
constexpr int64_t kWays = 8;

constexpr const char* kPrecedes = R"(
DEVICE bool is_less(keys_t a, keys_t b) { return a < b || (a == a && b != b); }
DEVICE bool precedes(keys_t a, keys_t b) { return kDescending ? is_less(b, a) : is_less(a, b); }
)";

constexpr const char* kMerge = R"(
  const Index at = i % kLength, row = i - at, first = at / kSpan * kSpan, end = minimum(first + kSpan, kLength);
  const keys_t key = keys[i];
  Index place = row + first;
  for (Index begin = first; begin < end; begin += kRun) {
    Index low = begin, high = minimum(begin + kRun, end);
    while (low < high) {
      const Index middle = (low + high) / 2;
      const keys_t other = keys[row + middle];
      if (middle < at ? !precedes(key, other) : precedes(other, key)) low = middle + 1;
      else high = middle;
    }
    place += low - begin;
  }
  merged_keys[place] = key;
  merged_order[place] = kRun == 1 ? at : order[i];
)";

}  // namespace

Array launch_sort(Sequence& sequence, const Array& keys, bool descending, const Array& order) {
  const int64_t length = keys.shape.back();
  Ints runs = {1, std::min(kFirstWays, length)};
  while (runs.back() < length) runs.push_back(std::min(runs.back() * kWays, length));

  // Passes go back and forth between two pairs of arrays, and the last writes the first pair.
  const int64_t passes = std::ssize(runs) - 1;
  const Array sorted = sequence.scratch(keys);
  const std::array key_arrays = {sorted, passes > 1 ? sequence.scratch(keys) : sorted};
  const std::array order_arrays = {order, passes > 1 ? sequence.scratch(order) : order};
  for (int64_t pass = 0; pass < passes; ++pass) {
    const int64_t to = (passes - 1 - pass) % 2;
    const Code code = {
        .parameters = {{"keys", pass == 0 ? keys : key_arrays[1 - to]},
                       {"order", order_arrays[1 - to]},
                       {"merged_keys", key_arrays[to]},
                       {"merged_order", order_arrays[to]}},
        .sizes = {{"kLength", length},
                  {"kRun", runs[pass]},
                  {"kSpan", runs[pass + 1]},
                  {"kDescending", descending ? 1 : 0}},
        .definitions = kPrecedes,
        .body = kMerge,
    };
    launch_each(sequence, code, keys.size());
  }
  return key_arrays[0];
}

}  // namespace gradloom::cuda
