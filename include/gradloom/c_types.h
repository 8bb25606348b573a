/// What the two C interfaces, c_api.h and runtime.h, have in common.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size)
#include <stdint.h>

#include "gradloom/api.h"

enum {
  GRADLOOM_OK,
  GRADLOOM_FAILED,      ///< a bad file, bad data or a failed run
  GRADLOOM_WRONG_CALL,  ///< such as a null handle, an option out of range, or backward before forward
  GRADLOOM_CANCELLED,
  GRADLOOM_OUT_OF_MEMORY,  ///< with too little left for a message; a tensor that is too large is GRADLOOM_FAILED
};

enum {
  GRADLOOM_BOOL,
  GRADLOOM_I8,
  GRADLOOM_I16,
  GRADLOOM_I32,
  GRADLOOM_I64,
  GRADLOOM_U8,
  GRADLOOM_U16,
  GRADLOOM_U32,
  GRADLOOM_U64,
  GRADLOOM_F16,
  GRADLOOM_BF16,
  GRADLOOM_F32,
  GRADLOOM_F64,
};

/// A dense row-major array in host memory.
typedef struct {
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  void* data;
} gradloom_array;
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)
