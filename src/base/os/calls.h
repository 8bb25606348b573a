// The system's calls on files, which posix.cc and windows.cc each make in their own way. Paths are UTF-8. A failure
// gives -1 or null, and sets errno.
#pragma once

#include <memory>
#include <string>

#include "base/dtype.h"

namespace gradloom::os {

int open_to_read(const std::string& path);
// It starts empty.
int open_to_write(const std::string& path);
// A new file in the folder, which is gone when it is closed.
int open_unnamed(const std::string& folder);

// These two may do only a part.
int64_t read_some(int descriptor, void* destination, int64_t bytes, int64_t offset);
int64_t write_some(int descriptor, const void* data, int64_t bytes);
// What is written to the mapping stays out of the file.
std::shared_ptr<void> map_privately(int descriptor, int64_t offset, int64_t bytes);

// Brings the file to the disk, and gives it its new name in one step. It may close the descriptor, and make that -1.
int replace_with(const std::string& destination, const std::string& temporary, int& descriptor);

bool has_ended(int process);

}  // namespace gradloom::os
