#include "src/data/orientation.h"

#include <algorithm>

namespace quantplan {
namespace {

constexpr uint32_t kOrientationTag = 0x0112;
constexpr std::string_view kExifMark("Exif\0\0", 6);

// Zero past the end, so that damaged metadata reads as none.
size_t NumberAt(std::string_view bytes, size_t at, size_t width, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < width && at + width <= bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : width - 1 - i)]);
  }
  return value;
}

}  // namespace

// EXIF is a TIFF directory: a count, and then entries of 12 bytes that each start with a tag.
Orientation::Orientation(std::string_view exif) {
  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  const bool big_endian = exif.starts_with('M');
  const size_t directory = NumberAt(exif, 4, 4, big_endian);
  for (size_t i = 0; i < NumberAt(exif, directory, 2, big_endian); ++i) {
    const size_t entry = directory + 2 + 12 * i;
    if (NumberAt(exif, entry, 2, big_endian) != kOrientationTag) continue;
    const size_t code = NumberAt(exif, entry + 8, 2, big_endian);
    if (code >= 1 && code <= 8) code_ = code;
    return;
  }
}

// A segment is a marker of 2 bytes, and a length of 2 that counts itself and the data.
Orientation Orientation::OfJpeg(std::string_view jpeg) {
  for (size_t at = 2; NumberAt(jpeg, at, 2) >= 0xFFE0; at += 2 + NumberAt(jpeg, at + 2, 2)) {
    const std::string_view segment = jpeg.substr(at, 2 + NumberAt(jpeg, at + 2, 2));
    if (segment.size() >= 10 && segment.substr(4, 4) == "Exif")
      return Orientation(segment.substr(10));
  }
  return Orientation("");
}

// A chunk is a length, a name, the data and a checksum. Some programs put this one after the
// pixels, where libpng would find it only once it had decoded them.
Orientation Orientation::OfPng(std::string_view png) {
  for (size_t at = 8; at + 8 <= png.size(); at += 12 + NumberAt(png, at, 4)) {
    if (png.substr(at + 4, 4) == "eXIf")
      return Orientation(png.substr(at + 8, NumberAt(png, at, 4)));
  }
  return Orientation("");
}

ImageSize Orientation::Upright(const ImageSize& stored) const {
  return transposed() ? ImageSize{stored.width, stored.height} : stored;
}

Tensor Orientation::Upright(const Tensor& stored) const {
  if (code_ == 1) return stored;
  const bool flip_rows = code_ == 3 || code_ == 4 || code_ == 6 || code_ == 7;
  const bool flip_columns = code_ == 2 || code_ == 3 || code_ == 7 || code_ == 8;
  const ImageSize source{stored.shape()[0], stored.shape()[1]};
  const auto [height, width] = Upright(source);
  const Tensor upright(stored.type(), {height, width, stored.shape()[2]});
  const int64_t pixel_bytes = static_cast<int64_t>(stored.byte_size()) / (height * width);
  const auto from = stored.As<uint8_t>().begin();
  auto to = upright.As<uint8_t>().begin();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      int64_t row = y;
      int64_t column = x;
      if (transposed()) std::swap(row, column);
      if (flip_rows) row = source.height - 1 - row;
      if (flip_columns) column = source.width - 1 - column;
      to = std::copy_n(from + (row * source.width + column) * pixel_bytes, pixel_bytes, to);
    }
  }
  return upright;
}

}  // namespace quantplan
