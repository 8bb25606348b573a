#include "text/jinja/workspace.h"

#include <algorithm>

#include "base/error.h"

namespace gradloom::text::jinja {

void Workspace::too_deep() { fail("calls or values are nested past the limit of {}", kMaxDepth); }
void Workspace::too_much_work() { fail("the template is past its limit of work"); }

void Workspace::check_text(int64_t bytes) const {
  if (bytes > max_text_) fail("the output or a value is past the limit of {} bytes", max_text_);
}

void* Workspace::allocate_bytes(int64_t count, int64_t each) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, each, &bytes) || bytes > memory_left_) {
    fail("the template is past its limit of memory");
  }
  spend(bytes);
  bytes = bytes / alignof(Value) * alignof(Value) + alignof(Value);
  memory_left_ -= bytes;
  return arena_.allocate(bytes, alignof(Value));
}

Value Workspace::string(std::string_view text) {
  const std::span<char> copy = allocate<char>(std::ssize(text));
  std::ranges::copy(text, copy.begin());
  return std::string_view(copy.data(), copy.size());
}

Value Workspace::sequence(Kind kind, Items items) {
  const std::span<Value> copy = allocate<Value>(std::ssize(items));
  std::ranges::copy(items, copy.begin());
  return {kind, copy.data(), std::ssize(copy)};
}

Value Workspace::concatenate(const Value& left, const Value& right) {
  constexpr int64_t kLong = 1024;
  const int64_t each = left.is(Kind::kString) ? 1 : sizeof(Value);
  const int64_t kept = left.size * each, added = right.size * each, total = kept + added;
  check_text(total);
  char* begin = const_cast<char*>(static_cast<const char*>(left.data));
  int64_t room = 0;
  if (const auto found = room_.find(begin + kept); found != room_.end() && found->second >= added) {
    room = found->second - added;
    room_.erase(found);
    spend(added);
  } else {
    room = total < kLong ? 0 : total;
    begin = allocate<char>(total + room).data();
    std::copy_n(static_cast<const char*>(left.data), kept, begin);
  }
  std::copy_n(static_cast<const char*>(right.data), added, begin + kept);
  if (room > 0) room_[begin + total] = room;
  return {left.kind, begin, left.size + right.size};
}

void Workspace::write(std::string_view text) {
  spend(kStep + std::ssize(text));
  check_text(written() + std::ssize(text));
  output_ += text;
}

}  // namespace gradloom::text::jinja
