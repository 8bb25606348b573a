#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "formats.h"

namespace gradloom::data {
namespace {

Decoded read_webp_header(const WebPData& data) {
  constexpr int kLossless = 2;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame;
  WebPBitstreamFeatures features;
  if (!chunks || WebPDemuxGetFrame(chunks.get(), 1, &frame) == 0 ||
      WebPGetFeatures(frame.fragment.bytes, frame.fragment.size, &features) != VP8_STATUS_OK) {
    fail_as_damaged("WebP", "its chunks are not whole");
  }
  WebPChunkIterator exif;
  const bool has_exif = WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0;
  return {.image = blank_image(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT),
                               WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)),
          .orientation = has_exif ? exif_orientation({exif.chunk.bytes, exif.chunk.size}) : 1,
          .is_lossy = features.format != kLossless};
}

}  // namespace

// The decoder for animations reads still images too, and lays a first frame on its canvas.
Decoded read_webp(Bytes file, bool wants_pixels) {
  const WebPData data = {file.data(), file.size()};
  Decoded decoded = read_webp_header(data);
  if (!wants_pixels) return decoded;
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(WebPAnimDecoderNew(&data, nullptr),
                                                                                  WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int time = 0;
  if (!frames || WebPAnimDecoderGetNext(frames.get(), &rgba, &time) == 0) {
    fail_as_damaged("WebP", "its pixels cannot be decoded");
  }
  allocate_pixels(decoded.image, 3);
  auto* rgb = decoded.image.pixels.data<std::uint8_t>();
  for (int64_t i = 0, count = decoded.image.pixels.size() / 3; i < count; ++i)
    std::copy_n(rgba + 4 * i, 3, rgb + 3 * i);
  return decoded;
}

}  // namespace gradloom::data
