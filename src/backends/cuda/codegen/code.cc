#include "backends/cuda/codegen/code.h"

#include "backends/cuda/codegen/prelude.h"

namespace gradloom::cuda {
namespace {

constexpr int64_t kPackBytes = 16;
constexpr int64_t kMaxWidth = 8;
constexpr int64_t kLeastPackedSize = 1024;

// Half the range is left for sums of two, and for the threads past the end.
bool fits_32_bits(const Code& code) {
  int64_t reach = code.reach;
  for (const Parameter& parameter : code.parameters) reach = std::max(reach, parameter.array.size());
  for (const auto& [name, size] : code.sizes) reach = std::max(reach, size);
  return reach < INT32_MAX / 2;
}

std::string text_of(const Code& code, int block) {
  std::string text(prelude());
  text += strf("\nusing Index = {};\nconstexpr int kWidth = {};\n", fits_32_bits(code) ? "i32" : "i64", code.width);
  for (const auto& [name, size] : code.sizes) text += strf("constexpr Index {} = {};\n", name, size);

  std::vector<std::string> untyped, typed, casts, packed;
  for (const auto& [name, array, access] : code.parameters) {
    const std::string pointer = strf("p{}", untyped.size());
    text += strf("using {}_t = {};\n", name, array.dtype);
    untyped.push_back("void* " + pointer);
    typed.push_back(strf("{0}_t* {0}", name));
    casts.push_back(strf("({}_t*){}", name, pointer));
    if (access == Parameter::kInPacks && code.width > 1) packed.push_back(strf("u64({})", pointer));
  }
  text += strf("{}\nDEVICE void body(bool aligned, {}) {{{}}}\n", code.definitions, join(typed), code.body);
  text += strf("\nextern \"C\" __global__ void __launch_bounds__({}) run({}) {{\n", block, join(untyped));
  if (!packed.empty()) {
    text += strf("  if (({}) % {} == 0) return body(true, {});\n", join(packed, " | "), kPackBytes, join(casts));
  }
  return text + strf("  body(false, {});\n}}\n", join(casts));
}

}  // namespace

int pack_width(int64_t run, const ArrayList& arrays) {
  int64_t width = 1;
  for (const Array& array : arrays) {
    if (array.size() >= kLeastPackedSize) width = std::clamp(kPackBytes / size_of(array.dtype), width, kMaxWidth);
  }
  while (run % width != 0) width /= 2;
  return static_cast<int>(width);
}

void launch(Sequence& sequence, const Code& code, const std::array<int64_t, 3>& grid, int block) {
  check(grid[0] <= INT32_MAX, "a CUDA kernel cannot have {} blocks", grid[0]);
  ArrayList arguments;
  for (const Parameter& parameter : code.parameters) arguments.push_back(parameter.array);
  sequence.add(sequence.driver().compile({text_of(code, block), grid, block}), std::move(arguments));
}

void launch_each(Sequence& sequence, Code code, int64_t count) {
  if (count == 0) return;
  const int64_t threads = count / code.width;
  const auto block = static_cast<int>(std::min<int64_t>(kBlock, round_up(threads, kWarp)));
  code.sizes.emplace_back("kPositions", count);
  code.body = strf(R"(
  const Index i = (Index(blockIdx.x) * {} + Index(threadIdx.x)) * kWidth;
  if (i >= kPositions) return;{})",
                   block, code.body);
  launch(sequence, code, {ceil_div(threads, block), 1, 1}, block);
}

std::string substitute(std::string text, std::initializer_list<std::pair<std::string_view, std::string>> parts) {
  for (const auto& [placeholder, part] : parts) {
    for (size_t at = text.find(placeholder); at != std::string::npos; at = text.find(placeholder, at + part.size())) {
      text.replace(at, placeholder.size(), part);
    }
  }
  return text;
}

}  // namespace gradloom::cuda
