#include "data/images/formats.h"

#include <algorithm>
#include <filesystem>

#include "base/os/module.h"
#include "base/os/system.h"
#include "data/text.h"

namespace gradloom::data {
namespace {

using namespace std::string_view_literals;

template <Codec ImageModule::* Member>
const Codec& in_module() {
  static const void* const module = load_module("images", "gradloom_images_1", "its format needs the module for images",
                                                "install that, or convert the file to PNG or JPEG");
  return static_cast<const ImageModule*>(module)->*Member;
}

struct Format {
  std::string_view name;
  std::string_view extensions;               // each with a space after it
  std::vector<std::string_view> signatures;  // in which '?' is any byte
  const Codec& (*codec)() = nullptr;
  size_t offset = 0;  // of the signatures
};

// These are mostly TIFF files, whose first image is only a preview, so their names count for more than their content.
constexpr std::string_view kCameraRaw =
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mrw .nef .nrw .orf .pef .raf .raw .rw2 .sr2 .srf .srw .x3f ";

// The first whose signature fits is the file's.
const std::vector<Format>& formats() {
  static const std::vector<Format> kFormats = {
      {"JPEG", ".jpg .jpeg .jpe .jfif .jif .mpo .pjpeg ", {"\xff\xd8\xff"}, []() -> const Codec& { return kJpeg; }},
      {"PNG", ".png .apng ", {"\x89PNG"}, []() -> const Codec& { return kPng; }},
      {"camera raw", kCameraRaw, {"II*\0????CR\2"sv, "????ftypcrx ", "FUJIFILMCCD-RAW", "IIRO\x08", "IIU\0"sv}},
      {"WebP", ".webp ", {"RIFF????WEBP"}, in_module<&ImageModule::webp>},
      {"BMP", ".bmp .dib ", {"BM?????????????\0\0\0"sv}, in_module<&ImageModule::bmp>},
      {"TIFF", ".tif .tiff ", {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}, in_module<&ImageModule::tiff>},
      {"GIF", ".gif ", {"GIF87a", "GIF89a"}, in_module<&ImageModule::gif>},
      {"PNM", ".pnm .ppm .pgm .pbm ", {}, in_module<&ImageModule::pnm>},
      {"AVIF", ".avif .avifs ", {"????ftypavi"}},
      {"HEIC", ".heic .heif .hif ", {"????ftyphei", "????ftyphev", "????ftypmif1", "????ftypmsf1"}},
      {"JPEG 2000", ".jp2 .j2k .j2c .jpc .jpf .jpx ", {"\0\0\0\x0cjP  "sv, "\xff\x4f\xff\x51"}},
      {"JPEG XL", ".jxl ", {"\0\0\0\x0cJXL "sv, "\xff\x0a"}},
      {"JPEG XR", ".jxr .wdp .hdp ", {"II\xbc"}},
      {"DICOM", ".dcm .dicom ", {"DICM"}, nullptr, 128},
      {"NIfTI", ".nii ", {"n+1\0"sv, "ni1\0"sv}, nullptr, 344},
      {"NRRD", ".nrrd ", {"NRRD000"}},
      {"MetaImage", ".mha .mhd ", {}},
      {"FITS", ".fits .fit .fts ", {"SIMPLE  ="}},
      {"OpenEXR", ".exr ", {"v/1\x01"}},
      {"Radiance", ".hdr ", {"#?RADIANCE"}},
      {"PAM or PFM", ".pam .pfm ", {"P7\nWIDTH", "PF\n", "Pf\n"}},
      {"Photoshop", ".psd .psb ", {"8BPS\0"sv}},
      {"GIMP", ".xcf ", {"gimp xcf "}},
      {"TGA", ".tga ", {}},
      {"PCX", ".pcx ", {}},
      {"QOI", ".qoi ", {"qoif"}},
      {"DDS", ".dds ", {"DDS |\0"sv}},
      {"SGI", ".sgi .rgb ", {"\x01\xda??\0"sv}},
      {"Sun raster", ".ras ", {"\x59\xa6\x6a\x95"}},
      {"X bitmap", ".xbm .xpm ", {"/* XPM */"}},
      {"icon", ".ico .icns ", {}},
      {"vector graphics", ".svg .svgz .eps .wmf .emf ", {}},
      {"microscopy", ".czi .nd2 .lif .svs .ndpi ", {}}};
  return kFormats;
}

// Its two letters alone would begin too many texts, so the width or a comment must follow.
bool is_pnm(std::string_view start) {
  const size_t next = start.find_first_not_of(" \t\r\n", 2);
  return next > 2 && next < start.size() && start[0] == 'P' && start[1] >= '1' && start[1] <= '6' &&
         "#0123456789"sv.find(start[next]) != std::string_view::npos;
}

const Format* format_by_content(std::string_view start) {
  const auto found = std::ranges::find_if(formats(), [&](const Format& format) {
    const auto fits = [&](std::string_view signature) {
      return std::ranges::equal(signature, start.substr(std::min(format.offset, start.size()), signature.size()),
                                [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
    };
    return format.name == "PNM" ? is_pnm(start) : std::ranges::any_of(format.signatures, fits);
  });
  return found == formats().end() ? nullptr : &*found;
}

const Format* format_by_name(const std::string& path) {
  const std::string extension = unzipped_extension_of(path);
  if (extension.empty()) return nullptr;
  const auto found = std::ranges::find_if(formats(), [word = extension + " "](const Format& format) {
    return format.extensions.find(word) != std::string_view::npos;
  });
  return found == formats().end() ? nullptr : &*found;
}

}  // namespace

bool is_image(const std::string& path) {
  if (format_by_name(path) != nullptr) return true;
  // With neither an extension nor content to go by, it may be an image, or a broken link to a folder of them.
  if (!os::is_readable(path)) return extension_of(path).empty();
  std::error_code error;
  return std::filesystem::is_regular_file(path, error) && format_by_content(start_of(File(path))) != nullptr;
}

const Codec& codec_for(const std::string& path, std::string_view start) {
  check(!start.empty(), "found an empty file, expected an image; save or fetch it again, or remove it");
  const Format* format = format_by_content(start);
  if (format == nullptr || format->name == "TIFF") {
    const Format* named = format_by_name(path);
    if (named != nullptr && (format == nullptr ? named->codec == nullptr : named->extensions == kCameraRaw)) {
      format = named;
    }
  }
  check(format != nullptr, "found content that starts with {:?}, expected a {} image; convert or remove it",
        start.substr(0, 12), kReadFormats);
  check(format->codec != nullptr, "found an image in {} format, expected {}; convert or remove it", format->name,
        kReadFormats);
  return format->codec();
}

}  // namespace gradloom::data
