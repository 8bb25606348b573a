#include "text/jinja/collections.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace gradloom::text::jinja {
namespace {

struct Progression {
  int64_t start;
  int64_t step;
};

// How many steps from `start` come before `stop`. The distance may need all 64 bits.
uint64_t count_steps(int64_t start, int64_t stop, int64_t step) {
  check(step != 0, "a step cannot be zero");
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const uint64_t distance = static_cast<uint64_t>(std::max(start, stop)) - std::min(start, stop);
  return (distance - 1) / (step > 0 ? step : -static_cast<uint64_t>(step)) + 1;
}

template <class Make>
Items tabulate(Workspace& space, int64_t count, const Make& make) {
  const std::span<Value> items = space.allocate<Value>(count);
  for (int64_t i = 0; i < count; ++i) items[i] = make(i);
  return items;
}

bool is_indexed(const Value& value) { return value.is(Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange); }

void check_key(const Value& key) {
  if (key.is(Kind::kList, Kind::kDict)) fail("{} cannot be a key", describe(key));
}

}  // namespace

Items iterate(Workspace& space, const Value& value) {
  switch (value.kind) {
    case Kind::kUndefined: return {};
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kView: return value.items();
    case Kind::kGenerator: return std::exchange(value.target<Value>(), Value(Kind::kList, nullptr)).items();
    case Kind::kRange: return tabulate(space, value.size, [&](int64_t i) { return element(value, i); });
    case Kind::kDict: return tabulate(space, value.size, [&](int64_t i) { return value.entries()[i].key; });
    case Kind::kString: {
      std::string_view rest = value.text();
      return tabulate(space, length(space, value), [&](int64_t) { return take_first(rest); });
    }
    default: value.unexpected("something to loop over");
  }
}

int64_t length(Workspace& space, const Value& value) {
  if (value.is(Kind::kUndefined)) return 0;
  if (!is_indexed(value) && !value.is(Kind::kView, Kind::kDict)) value.unexpected("something with a length");
  if (!value.is(Kind::kString)) return value.size;
  space.spend(2 * value.size);
  return count_characters(value.text());
}

bool contains(Workspace& space, const Value& container, const Value& item) {
  if (container.is(Kind::kString)) {
    return find_first(space, container.text(), item.as_string()) != std::string_view::npos;
  }
  if (container.is(Kind::kDict)) {
    check_key(item);
    return find_key(space, container.entries(), item) != nullptr;
  }
  const Items items = iterate(space, container);
  const auto found = std::ranges::find_if(items, [&](const Value& other) { return equal(space, item, other); });
  if (found == items.end()) return false;
  // A generator goes on after the item that was found.
  if (container.is(Kind::kGenerator)) container.target<Value>() = {Kind::kList, &*found + 1, items.end() - found - 1};
  return true;
}

Value get_attribute(Workspace& space, const Value& object, std::string_view name) {
  if (object.is(Kind::kUndefined, Kind::kLoop)) fail("{} has no attribute '{}'", describe(object), name);
  if (const Builtin* method = find_method(object, name)) {
    return changes_its_object(*method) ? Value::undefined(name) : space.box(Kind::kMethod, Method{method, object});
  }
  const Value& holder = object.is(Kind::kNamespace) ? object.target<Value>() : object;
  const Value* found = holder.is(Kind::kDict) ? find_key(space, holder.entries(), name) : nullptr;
  return found ? *found : Value::undefined(name);
}

Value get_item(Workspace& space, const Value& object, const Value& key) {
  if (object.is(Kind::kDict)) {
    if (const Value* found = find_key(space, object.entries(), key)) return *found;
  } else if (is_indexed(object) && key.is_integral()) {
    const int64_t size = length(space, object), index = key.integer < 0 ? key.integer + size : key.integer;
    if (index >= 0 && index < size) {
      return object.is(Kind::kString) ? substring(object.text(), index, index + 1) : element(object, index);
    }
  }
  if (key.is(Kind::kString)) return get_attribute(space, object, key.text());
  if (object.is(Kind::kUndefined)) fail("{} has no items", describe(object));
  return Value::undefined("item");
}

Value get_slice(Workspace& space, const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexed(object)) object.unexpected("something to slice");
  const int64_t size = length(space, object), stride = step.is_given() ? step.as_integer() : 1;
  const int64_t lowest = stride < 0 ? -1 : 0, highest = lowest + size;
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (!bound.is_given()) return fallback;
    return std::clamp(bound.as_integer() < 0 ? bound.integer + size : bound.integer, lowest, highest);
  };
  const int64_t first = position(start, stride < 0 ? highest : lowest);
  const int64_t count = count_steps(first, position(stop, stride < 0 ? lowest : highest), stride);
  if (object.is(Kind::kString)) {
    if (stride == 1) return substring(object.text(), first, first + count);
    const Items characters = iterate(space, object);
    return space.capture([&] {
      for (int64_t i = 0; i < count; ++i) space.write(characters[first + i * stride].text());
    });
  }
  const Kind kind = object.is(Kind::kTuple) ? Kind::kTuple : Kind::kList;
  if (stride == 1) return {kind, iterate(space, object).data() + first, count};
  return {kind, tabulate(space, count, [&](int64_t i) { return element(object, first + i * stride); }).data(), count};
}

Value element(const Value& sequence, int64_t index) {
  if (!sequence.is(Kind::kRange)) return sequence.items()[index];
  const auto [start, step] = sequence.target<Progression>();
  return static_cast<int64_t>(start + static_cast<uint64_t>(index) * step);
}

const Value* find_key(Workspace& space, std::span<const Entry> entries, const Value& key) {
  for (const Entry& entry : entries) {
    // Most keys are strings that differ in size.
    space.spend(1);
    if (key.is(Kind::kString) && entry.key.size != key.size) continue;
    if (equal(space, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

Value make_dict(Workspace& space, std::span<const Entry> entries) {
  const std::span<Entry> distinct = space.allocate<Entry>(std::ssize(entries));
  int64_t count = 0;
  for (const Entry& entry : entries) {
    check_key(entry.key);
    if (const Value* earlier = find_key(space, distinct.first(count), entry.key)) {
      *const_cast<Value*>(earlier) = entry.value;
    } else {
      distinct[count++] = entry;
    }
  }
  return {Kind::kDict, distinct.data(), count};
}

Value pairs(Workspace& space, Kind kind, std::span<const Entry> entries) {
  const auto pair = [&](int64_t i) {
    return space.sequence(Kind::kTuple, std::array{entries[i].key, entries[i].value});
  };
  return {kind, tabulate(space, std::ssize(entries), pair).data(), std::ssize(entries)};
}

void set_attribute(Workspace& space, const Value& object, std::string_view name, const Value& value) {
  if (!object.is(Kind::kNamespace)) object.unexpected("a namespace");
  // No other value points at a namespace's entries, so they can change in place.
  auto& dict = object.target<Value>();
  if (const Value* found = find_key(space, dict.entries(), name)) {
    *const_cast<Value*>(found) = value;
    return;
  }
  const std::span<Entry> entries = space.allocate<Entry>(dict.size + 1);
  *std::ranges::copy(dict.entries(), entries.begin()).out = {name, value};
  dict = {Kind::kDict, entries.data(), std::ssize(entries)};
}

void sort_by_key(Workspace& space, std::span<Entry> entries, bool reverse) {
  std::ranges::stable_sort(entries, [&](const Entry& a, const Entry& b) {
    return std::is_lt(reverse ? compare(space, b.key, a.key) : compare(space, a.key, b.key));
  });
}

Value make_range(Workspace& space, int64_t start, int64_t stop, int64_t step) {
  constexpr uint64_t kMaxRange = 100'000;  // as in Jinja's sandbox
  const uint64_t count = count_steps(start, stop, step);
  check(count <= kMaxRange, "a range is past the limit of {} items", kMaxRange);
  Value range = space.box(Kind::kRange, Progression{start, step});
  range.size = count;
  return range;
}

}  // namespace gradloom::text::jinja
