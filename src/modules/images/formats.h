#pragma once

#include "data/images/codecs.h"

namespace gradloom::data {

// Each leaves out the pixels unless they are wanted, and then finds such damage as is cheap to find.
Decoded read_bmp(Bytes file, bool wants_pixels);
Decoded read_gif(Bytes file, bool wants_pixels);
Decoded read_pnm(Bytes file, bool wants_pixels);
Decoded read_tiff(Bytes file, bool wants_pixels);
Decoded read_webp(Bytes file, bool wants_pixels);

}  // namespace gradloom::data
