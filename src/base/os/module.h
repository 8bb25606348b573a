#pragma once

#include <string>

namespace gradloom {

// The address of a symbol in the module gradloom-NAME.so, which lies in the folder gradloom beside the library and
// stays loaded. Fails with `need`, which says who needs the module, then the cause, then `remedy`.
const void* load_module(const std::string& name, const char* symbol, const std::string& need,
                        const std::string& remedy);

}  // namespace gradloom
