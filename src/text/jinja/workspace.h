// The memory and the output of one rendering, and all the limits on it.
#pragma once

#include <memory_resource>
#include <unordered_map>
#include <utility>

#include "base/affordable.h"
#include "text/jinja/value.h"

namespace gradloom::text::jinja {

// Work is counted in bytes touched, and evaluating a node or visiting an item counts as this many.
inline constexpr int64_t kStep = 16;

class Workspace {
 public:
  // Whatever recurses holds one of these, which also counts as a step.
  class Level {
   public:
    explicit Level(Workspace& space) : space_(space) {
      space.spend(kStep);
      if (++space.depth_ > kMaxDepth) too_deep();
    }
    Level(const Level&) = delete;
    ~Level() { --space_.depth_; }

   private:
    Workspace& space_;
  };

  // Raises the limits in proportion to more bytes of variables, so that no chat is too long.
  void admit(int64_t bytes) {
    work_left_ += 256 * bytes;
    memory_left_ += 64 * bytes;
    max_text_ += 16 * bytes;
  }

  void spend(int64_t work) {
    work_left_ -= work;
    if (work_left_ < 0) too_much_work();
  }

  // Nothing is freed until the rendering ends.
  template <class T>
  std::span<T> allocate(int64_t count) {
    return {static_cast<T*>(allocate_bytes(count, sizeof(T))), static_cast<size_t>(count)};
  }
  template <class T>
  Value box(Kind kind, const T& target) {
    return {kind, new (allocate_bytes(1, sizeof(T))) T(target)};
  }
  Value string(std::string_view text);
  Value sequence(Kind kind, Items items);
  Value generator(Items items) { return box(Kind::kGenerator, sequence(Kind::kList, items)); }
  // Of two strings, lists or tuples. Adding to one value again and again takes linear time and memory.
  Value concatenate(const Value& left, const Value& right);

  void write(std::string_view text);
  int64_t written() const { return std::ssize(output_); }
  // What `writer` writes, as a string and not as output.
  template <class Writer>
  Value capture(const Writer& writer) {
    const size_t begin = output_.size();
    writer();
    const Value text = string(std::string_view(output_).substr(begin));
    output_.resize(begin);
    return text;
  }
  std::string take_output() { return std::move(output_); }

  int64_t today = 0;  // as Template::render has it

 private:
  static constexpr int kMaxDepth = 512;

  [[noreturn]] static void too_deep();
  [[noreturn]] static void too_much_work();
  void check_text(int64_t bytes) const;
  void* allocate_bytes(int64_t count, int64_t each);

  int depth_ = 0;
  // Some published templates scan the whole chat at every turn. This is enough for them at thousands of turns.
  int64_t work_left_ = affordable(int64_t{1} << 31);
  int64_t memory_left_ = affordable(int64_t{1} << 29);
  int64_t max_text_ = affordable(int64_t{1} << 26);
  std::pmr::monotonic_buffer_resource arena_{8192};
  // For the end of each long concatenation, the free bytes that follow it.
  std::unordered_map<const char*, int64_t> room_;
  std::string output_;
};

}  // namespace gradloom::text::jinja
