// What the library asks of the operating system, beside files' contents and modules. Only this folder makes such calls.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/dtype.h"

namespace gradloom::os {

// Those that the process may use.
int available_cores();
// The number of the first of those.
int first_core();
std::string host_name();
// Of one core.
int64_t second_level_cache_bytes();

// Aligned to `alignment` at least. Null if there is no such memory.
std::shared_ptr<void> allocate(int64_t bytes, int64_t alignment);
// Gives back the pages that lie within this memory, whose contents are then unspecified.
void release_pages(void* first, size_t bytes);

// Asks that all the process's threads may use the tile registers of Intel's AMX, and returns whether they may.
bool request_tile_registers();

// As a shell matches a name, but that * takes in slashes too.
bool matches_glob(const std::string& pattern, const std::string& name);

// The same under every name and link. Nothing if there is no regular file, or no folder, at that path.
using FileId = std::pair<std::uint64_t, std::uint64_t>;
std::optional<FileId> file_id(const std::string& path);
std::optional<FileId> folder_id(const std::string& path);

bool is_readable(const std::string& path);
// Of a file that exists: why it cannot be written, or nothing if it can.
std::optional<std::string> why_unwritable(const std::string& path);
// Whether the process was started with this descriptor open for writing.
bool is_inherited_for_writing(int descriptor);

// Keeps other processes from locking the folder while the result lives, or until the process ends, however it does.
// Null if another has the lock. Fails with the cause if the folder cannot be opened.
std::shared_ptr<void> lock_folder(const std::string& path);

}  // namespace gradloom::os
