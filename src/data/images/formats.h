// Which files are images, and which decoder reads each.
#pragma once

#include "data/byte_stream.h"
#include "data/images/codecs.h"

namespace gradloom::data {

constexpr std::string_view kReadFormats = "JPEG, PNG, WebP, BMP, TIFF, GIF or PNM";

// As much of a file's beginning as any signature needs.
inline std::string start_of(const File& file) { return read_part(file, 0, 348); }

// By its name or by its content, whether or not its format can be read.
bool is_image(const std::string& path);

// The content decides, and not the name. Fails, with the format's name if it is known, if there is no decoder.
const Codec& codec_for(const std::string& path, std::string_view start);

}  // namespace gradloom::data
