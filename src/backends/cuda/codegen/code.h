// A kernel's text is the prelude, its sizes and element types as constants, and a body that is written in their terms.
#pragma once

#include "backends/cuda/codegen/sequence.h"

namespace gradloom::cuda {

constexpr int kWarp = 32;
constexpr int kBlock = 256;  // the prelude's exchange() has room for this many

// A pointer of this name in the body, to elements of the type NAME_t.
struct Parameter {
  enum Access : std::uint8_t { kSingly, kInPacks };

  std::string name;
  Array array;
  Access access = kSingly;
};

// Besides these, the body has `Index`, a signed type that is 32 bits wide where that is enough, and `aligned`, which
// says whether packs can move whole. The body is compiled for each answer, since a view may start at any element.
struct Code {
  std::vector<Parameter> parameters;
  std::vector<std::pair<std::string, int64_t>> sizes;
  int width = 1;      // kWidth: the elements in a pack
  int64_t reach = 0;  // the greatest Index that it computes, if that exceeds every array's size
  std::string definitions;
  std::string body;
};

// The widest pack that divides `run`, up to 16 bytes of the narrowest array. Small arrays are not worth packing.
int pack_width(int64_t run, const ArrayList& arrays);

void launch(Sequence& sequence, const Code& code, const std::array<int64_t, 3>& grid, int block);
// Runs the body in a thread for each pack of `count` positions, the first of which is `i`.
void launch_each(Sequence& sequence, Code code, int64_t count);

// As launch_each for each, in one launch. Their bodies must not hold their sizes, since equal ones are compiled once.
void launch_together(Sequence& sequence, const std::vector<std::pair<Code, int64_t>>& parts);

// `text` with each placeholder replaced.
std::string substitute(std::string text, std::initializer_list<std::pair<std::string_view, std::string>> parts);

}  // namespace gradloom::cuda
