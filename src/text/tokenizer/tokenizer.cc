#include "text/tokenizer/tokenizer.h"
