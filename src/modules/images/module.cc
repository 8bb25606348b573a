#include "formats.h"

namespace gradloom::data {
namespace {

template <Decoded (*Read)(Bytes, bool)>
constexpr Codec kCodec = {[](Bytes file) { return Read(file, false); },
                          [](Bytes file, const Excess& /*excess*/) { return Read(file, true); }};

constexpr ImageModule kModule = {kCodec<read_bmp>, kCodec<read_gif>, kCodec<read_pnm>, kCodec<read_tiff>,
                                 kCodec<read_webp>};

}  // namespace
}  // namespace gradloom::data

const gradloom::data::ImageModule gradloom_images_1 = gradloom::data::kModule;
