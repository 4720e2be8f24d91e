#include "src/data/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>

#include "src/data/file_kind.h"
#include "src/data/limits.h"
#include "src/data/orientation.h"

namespace quantplan {
namespace {

void CheckPixels(const ImageSize& size, const std::string& label) {
  if (size.height * size.width > kMostPixels) {
    throw InputError("{} is {} pixels high and {} wide, over the limit of {} megapixels", label,
                     size.height, size.width, kMostPixels / 1'000'000);
  }
}

// Uses libpng's full interface, because the simplified one corrects gamma.
class PngDecoder {
 public:
  PngDecoder(std::string_view bytes, std::string label) : rest_(bytes), label_(std::move(label)) {
    if (!handles_.info) throw std::bad_alloc();
    png_set_read_fn(handles_.png, this, Feed);
    Guarded([](png_structp png, png_infop info) {
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png, info);
    });
    CheckPixels(size(), label_);
  }

  [[nodiscard]] ImageSize size() const {
    return {png_get_image_height(handles_.png, handles_.info),
            png_get_image_width(handles_.png, handles_.info)};
  }

  Tensor Decode() {
    const bool deep = png_get_bit_depth(handles_.png, handles_.info) == 16;
    const auto [height, width] = size();
    const Tensor pixels(deep ? Type::kUint16 : Type::kUint8, {height, width, 4});
    std::vector<png_bytep> rows(height);
    for (int64_t y = 0; y < height; ++y) {
      rows[y] = &pixels.As<uint8_t>()[y * (pixels.byte_size() / height)];
    }
    Guarded([&](png_structp png, png_infop info) {
      png_set_expand(png);
      png_set_gray_to_rgb(png);
      png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
      png_set_swap(png);
      png_set_interlace_handling(png);
      png_read_update_info(png, info);
      png_read_image(png, rows.data());
    });
    return pixels;
  }

 private:
  struct Handles {
    png_structp png;
    png_infop info = png_create_info_struct(png);
    ~Handles() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  static void Feed(png_structp png, png_bytep to, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is truncated");
    std::memcpy(to, rest.data(), count);
    rest.remove_prefix(count);
  }

  static void Fail(png_structp png, const char* message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->fault_ = message;
    png_longjmp(png, 1);
  }

  // libpng reports a fault by longjmp, so `calls` must hold nothing that needs destroying.
  template <typename Calls>
  void Guarded(Calls calls) {
    if (setjmp(png_jmpbuf(handles_.png))) throw InputError("cannot decode {}: {}", label_, fault_);
    calls(handles_.png, handles_.info);
  }

  std::string_view rest_;
  std::string label_;
  std::string fault_;
  Handles handles_{
      png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp, const char*) {})};
};

class JpegDecoder {
 public:
  JpegDecoder(std::string_view bytes, std::string label)
      : bytes_(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()),
        label_(std::move(label)) {
    if (!handle_) throw std::bad_alloc();
    tj3Set(handle_.get(), TJPARAM_SCANLIMIT, 500);  // Each scan costs a pass over the image.
    Check(tj3DecompressHeader(handle_.get(), bytes_.data(), bytes_.size()));
    stored_ = {tj3Get(handle_.get(), TJPARAM_JPEGHEIGHT), tj3Get(handle_.get(), TJPARAM_JPEGWIDTH)};
    if (stored_.height < 1) throw InputError("cannot decode {}: it holds no image", label_);
    CheckPixels(stored_, label_);
  }

  [[nodiscard]] ImageSize size() const { return stored_; }

  Tensor Decode() {
    const int space = tj3Get(handle_.get(), TJPARAM_COLORSPACE);
    const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
    const Tensor pixels(Type::kUint8, {stored_.height, stored_.width, 4});
    const std::span<uint8_t> values = pixels.As<uint8_t>();
    Check(tj3Decompress8(handle_.get(), bytes_.data(), bytes_.size(), values.data(), 0,
                         inks ? TJPF_CMYK : TJPF_RGBA));
    // Inks are stored inverted, so each colour is its product with the black.
    for (size_t at = 0; inks && at < values.size(); at += 4) {
      for (uint8_t& value : values.subspan(at, 3)) value = (value * values[at + 3] + 127) / 255;
      values[at + 3] = 255;
    }
    return pixels;
  }

 private:
  // Cameras often write files that draw a warning. One that ends early would be filled with grey.
  void Check(int status) const {
    if (status == 0) return;
    const std::string_view fault = tj3GetErrorStr(handle_.get());
    if (tj3GetErrorCode(handle_.get()) == TJERR_FATAL ||
        fault.find("remature end") != std::string_view::npos) {
      throw InputError("cannot decode {}: {}", label_, fault);
    }
  }

  std::unique_ptr<void, decltype(&tj3Destroy)> handle_{tj3Init(TJINIT_DECOMPRESS), tj3Destroy};
  std::span<const uint8_t> bytes_;
  std::string label_;
  ImageSize stored_;
};

template <typename Use>
auto WithDecoder(const InputFile& file, Use use) {
  const std::string bytes = ReadAtMost(file, kLargestImageFile);
  if (bytes.starts_with("\x89PNG"))
    return Orientation::OfPng(bytes).Upright(use(PngDecoder(bytes, file.label)));
  if (bytes.starts_with("\xFF\xD8"))
    return Orientation::OfJpeg(bytes).Upright(use(JpegDecoder(bytes, file.label)));
  throw InputError("{} is not a PNG or JPEG image, whatever its name says", file.label);
}

}  // namespace

ImageSize ReadImageSize(const InputFile& file) {
  return WithDecoder(file, [](const auto& decoder) { return decoder.size(); });
}

Tensor ReadImage(const InputFile& file) {
  return WithDecoder(file, [](auto&& decoder) { return decoder.Decode(); });
}

}  // namespace quantplan
