#pragma once

/// Marks what the shared library exports.
#ifdef _WIN32
#define GRADLOOM_API
#else
#define GRADLOOM_API __attribute__((visibility("default")))
#endif
