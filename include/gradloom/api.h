#pragma once

/// Marks what the shared library exports.
#define GRADLOOM_API __attribute__((visibility("default")))
