// Looking into strings, sequences and dicts, as Python does within Jinja's sandbox.
#pragma once

#include "text/jinja/workspace.h"

namespace gradloom::text::jinja {

// The items of a sequence, the characters of a string or the keys of a dict. This exhausts a generator.
Items iterate(Workspace& space, const Value& value);
int64_t length(Workspace& space, const Value& value);
bool contains(Workspace& space, const Value& container, const Value& item);

// `object.name` prefers a method to a key, and `object[key]` a key to a method. What has neither gives an undefined.
Value get_attribute(Workspace& space, const Value& object, std::string_view name);
Value get_item(Workspace& space, const Value& object, const Value& key);
Value get_slice(Workspace& space, const Value& object, const Value& start, const Value& stop, const Value& step);
// Of a list, a tuple or a range, within its size.
Value element(const Value& sequence, int64_t index);

// It is null if no entry has the key.
const Value* find_key(Workspace& space, std::span<const Entry> entries, const Value& key);
// A key that comes again keeps its first place and takes its last value.
Value make_dict(Workspace& space, std::span<const Entry> entries);
// The entries as tuples.
Value pairs(Workspace& space, Kind kind, std::span<const Entry> entries);
void set_attribute(Workspace& space, const Value& object, std::string_view name, const Value& value);
// It is stable, also in reverse.
void sort_by_key(Workspace& space, std::span<Entry> entries, bool reverse);

Value make_range(Workspace& space, int64_t start, int64_t stop, int64_t step);

}  // namespace gradloom::text::jinja
