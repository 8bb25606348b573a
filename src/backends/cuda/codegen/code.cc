#include "backends/cuda/codegen/code.h"

#include <map>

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

// Defines `start`, which takes the body's `i` and then its pointers.
std::string definition_of(const Code& code, const char* qualifiers) {
  std::string text =
      strf("\nusing Index = {};\nconstexpr int kWidth = {};\n", fits_32_bits(code) ? "i32" : "i64", code.width);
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
  text += strf("{}\nDEVICE void body(bool aligned, Index i, {}) {{{}}}\n", code.definitions, join(typed), code.body);
  text += strf("\n{} void start(Index i, {}) {{\n", qualifiers, join(untyped));
  if (!packed.empty()) {
    text += strf("  if (({}) % {} == 0) return body(true, i, {});\n", join(packed, " | "), kPackBytes, join(casts));
  }
  return text + strf("  body(false, i, {});\n}}\n", join(casts));
}

std::string pointer_list(const Ints& positions) { return "p" + join(positions, ", p"); }

// `statements` have the arguments as p0, p1 and so on.
void launch_text(Sequence& sequence, const std::string& definitions, std::string statements, ArrayList arguments,
                 const std::array<int64_t, 3>& grid, int block) {
  check(grid[0] <= INT32_MAX, "a CUDA kernel cannot have {} blocks", grid[0]);
  if (const std::optional<Array>& unless = sequence.unless()) {
    statements = strf("  if (*(const i32*)p{}) return;\n{}", arguments.size(), statements);
    arguments.push_back(*unless);
  }
  const std::string text =
      strf("{}{}\nextern \"C\" __global__ void __launch_bounds__({}) run(void* p{}) {{\n{}}}\n", prelude(), definitions,
           block, join(iota(0, std::ssize(arguments)), ", void* p"), statements);
  sequence.add(sequence.driver().compile({text, grid, block}), std::move(arguments));
}

ArrayList arrays_in(const Code& code) {
  ArrayList arrays;
  for (const Parameter& parameter : code.parameters) arrays.push_back(parameter.array);
  return arrays;
}

// Gives the thread its pack, in the part that begins with that block.
std::string start_on_pack(const std::string& function, int width, int64_t count, int64_t first_block, int block,
                          const Ints& pointers) {
  return strf("  if (const i64 i = (i64(blockIdx.x - {}) * {} + threadIdx.x) * {}; i < {}) {}(i, {});\n", first_block,
              block, width, count, function, pointer_list(pointers));
}

// A binary search for the block's part.
std::string choose_part(const std::vector<std::string>& starts, const Ints& first_blocks, Interval parts) {
  if (parts.size() == 1) return starts[parts.begin];
  const int64_t middle = (parts.begin + parts.end) / 2;
  return strf("  if (blockIdx.x < {}) {{\n{}  }} else {{\n{}  }}\n", first_blocks[middle],
              choose_part(starts, first_blocks, {parts.begin, middle}),
              choose_part(starts, first_blocks, {middle, parts.end}));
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
  launch_text(sequence, definition_of(code, "DEVICE"),
              strf("  start(0, {});\n", pointer_list(iota(0, std::ssize(code.parameters)))), arrays_in(code), grid,
              block);
}

void launch_each(Sequence& sequence, Code code, int64_t count) {
  if (count == 0) return;
  const int64_t threads = count / code.width;
  const auto block = static_cast<int>(std::min<int64_t>(kBlock, round_up(threads, kWarp)));
  code.reach = std::max(code.reach, count);
  launch_text(sequence, definition_of(code, "DEVICE"),
              start_on_pack("start", code.width, count, 0, block, iota(0, std::ssize(code.parameters))),
              arrays_in(code), {ceil_div(threads, block), 1, 1}, block);
}

void launch_together(Sequence& sequence, const std::vector<std::pair<Code, int64_t>>& parts) {
  std::map<std::string, std::string> functions;  // by definition
  std::map<std::pair<Array::Space, int64_t>, int64_t> positions;
  std::string definitions;
  std::vector<std::string> starts;
  ArrayList arguments;
  Ints first_blocks = {0};
  for (const auto& [code, count] : parts) {
    const auto [function, is_new] =
        functions.emplace(definition_of(code, "__device__ __noinline__"), strf("part{}", functions.size()));
    if (is_new) definitions += strf("\nnamespace {} {{{}}}\n", function->second, function->first);
    Ints pointers;
    for (const Array& array : arrays_in(code)) {
      pointers.push_back(positions.emplace(std::pair(array.space, array.index), std::ssize(arguments)).first->second);
      if (pointers.back() == std::ssize(arguments)) arguments.push_back(array);
    }
    starts.push_back(
        start_on_pack(function->second + "::start", code.width, count, first_blocks.back(), kBlock, pointers));
    first_blocks.push_back(first_blocks.back() + ceil_div(count / code.width, kBlock));
  }
  launch_text(sequence, definitions, choose_part(starts, first_blocks, {0, std::ssize(parts)}), std::move(arguments),
              {first_blocks.back(), 1, 1}, kBlock);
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
