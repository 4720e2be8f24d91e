#include <turbojpeg.h>
#include <zlib.h>

#include "src/data/npy.h"
#include "tests/data/files.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

using Bytes = std::vector<uint8_t>;
using Values = std::vector<float>;

std::string BigEndian(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

std::string Chunk(const std::string& name, const std::string& data) {
  const std::string body = name + data;
  return BigEndian(data.size()) + body +
         BigEndian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

enum Colour : char { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

// As the PNG specification lays it out, with no filter.
std::string Png(int height, int width, Colour colour, const Bytes& values, char depth = 8,
                const std::string& chunks = "") {
  Bytes rows;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % (values.size() / height) == 0) rows.push_back(0);
    rows.push_back(values[i]);
  }
  uLongf size = compressBound(rows.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, rows.data(), rows.size());
  const std::string header =
      BigEndian(width) + BigEndian(height) + depth + static_cast<char>(colour) + std::string(3, 0);
  return "\x89PNG\r\n\x1A\n" + Chunk("IHDR", header) + chunks +
         Chunk("IDAT", packed.substr(0, size)) + Chunk("IEND", "");
}

std::string Exif(char orientation) {
  std::string exif("MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0?\0\0\0\0\0\0", 26);
  exif[exif.find('?')] = orientation;
  return exif;
}

// Grey blocks of 8 by 8 pixels, which JPEG stores exactly: 10, 20, 30 above 40, 50, 60.
std::string Jpeg(char orientation = 1) {
  Bytes pixels(16 * 24);
  for (int i = 0; i < 16 * 24; ++i) pixels[i] = 10 * (1 + i / 24 / 8 * 3 + i % 24 / 8);
  tjhandle handle = tj3Init(TJINIT_COMPRESS);
  tj3Set(handle, TJPARAM_QUALITY, 100);
  tj3Set(handle, TJPARAM_SUBSAMP, TJSAMP_GRAY);
  unsigned char* bytes = nullptr;
  size_t size = 0;
  REQUIRE(tj3Compress8(handle, pixels.data(), 24, 0, 16, TJPF_GRAY, &bytes, &size) == 0);
  std::string jpeg(bytes, bytes + size);
  tj3Free(bytes);
  tj3Destroy(handle);
  return jpeg.insert(2, std::string("\xFF\xE1\0\x22"
                                    "Exif\0\0",
                                    10) +
                            Exif(orientation));
}

struct Flags {
  std::string resize, mean, deviation, order;
};

DataOptions Parse(const Flags& flags) {
  DataOptions options;
  if (!flags.resize.empty()) SetResize(options, flags.resize);
  if (!flags.mean.empty()) SetMean(options, flags.mean);
  if (!flags.deviation.empty()) SetDeviation(options, flags.deviation);
  if (!flags.order.empty()) SetChannelOrder(options, flags.order);
  return options;
}

Tensor Read(const std::string& image, const Port& input, const Flags& flags = {}) {
  const Folder folder({{"image", image}});
  return Samples::Open(folder["image"], {input}, Parse(flags))[0].at("x");
}

Ints Pixels(const std::string& image, const Shape& shape, const Flags& flags = {}) {
  return Read(image, Input(shape, Type::kUint8), flags).ToInt64s();
}

TEST_CASE("pixels go where the input's layout and channel order put them") {
  const std::string image = Png(1, 2, kRgb, {255, 0, 10, 0, 100, 20});
  CHECK(Pixels(image, {-1, 3, 1, 2}) == Ints{255, 0, 0, 100, 10, 20});
  CHECK(Pixels(image, {1, -1, -1, 3}) == Ints{255, 0, 10, 0, 100, 20});
  CHECK(Pixels(image, {1, 2, 3}, {.order = "BGR"}) == Ints{10, 0, 255, 20, 100, 0});
  CHECK(Pixels(image, {1, 1, 1, 2}) == Ints{77, 61});
  CHECK(Pixels(image, {1, 4, 1, 2}) == Ints{255, 0, 0, 100, 10, 20, 255, 255});
  CHECK_REJECTS(Pixels(image, {1, 6}), "images need an input with a height");
}

TEST_CASE("every kind of PNG gives the values that it stores") {
  const Shape rgb = {1, 1, 1, 3};
  CHECK(Pixels(Png(1, 1, kGrey, {7}), rgb) == Ints{7, 7, 7});
  CHECK(Pixels(Png(1, 1, kGrey, {0x80}, 1), rgb) == Ints{255, 255, 255});
  CHECK(Pixels(Png(1, 1, kGreyAlpha, {7, 0}), rgb) == Ints{7, 7, 7});
  CHECK(Pixels(Png(1, 1, kRgba, {1, 2, 3, 9}), rgb) == Ints{1, 2, 3});
  CHECK(Pixels(Png(1, 1, kRgba, {1, 2, 3, 9}), {1, 4, 1, 1}) == Ints{1, 2, 3, 9});
  CHECK(Pixels(Png(1, 1, kPalette, {1}, 8, Chunk("PLTE", "abcdef")), rgb) == Ints{100, 101, 102});
  CHECK(Pixels(Png(1, 1, kGrey, {50}, 8, Chunk("gAMA", BigEndian(100000))), rgb)[0] == 50);

  const std::string deep = Png(1, 1, kGrey, {0x12, 0x34}, 16);
  CHECK(Read(deep, Input(rgb)).floats()[0] == doctest::Approx(0x1234 / 65535.0));
  CHECK(Read(deep, Input(rgb, Type::kUint16)).ToInt64s()[0] == 0x1234);
}

TEST_CASE("the mean and deviation are on the scale of 1 or of 255, as their sizes say") {
  const auto values = [](const Flags& flags) {
    return Read(Png(1, 1, kRgb, {255, 51, 0}), Input({1, 3, 1, 1}), flags);
  };
  const auto near = [&](const Flags& flags, const Values& expected) {
    return LargestDifference(values(flags), FloatTensor({1, 3, 1, 1}, expected)) < 1e-5;
  };
  CHECK(near({}, {1, 0.2, 0}));
  CHECK(near({.mean = "0.5", .deviation = "0.5"}, {1, -0.6, -1}));
  CHECK(near({.mean = "127.5", .deviation = "127.5"}, {1, -0.6, -1}));
  CHECK(near({.mean = "[100, 50, 5]", .order = "bgr"}, {-100, 1, 250}));
  CHECK(near({.deviation = "1/255"}, {255, 51, 0}));
  CHECK_REJECTS(values({.mean = "127.5", .deviation = "0.017"}), "give both on one scale");
  CHECK_REJECTS(values({.mean = "1,2,3,4"}), "--mean has 4 values, but the model takes 3");
}

TEST_CASE("a resized ramp is the same ramp, read at the centres of the new pixels") {
  Bytes ramp;
  for (int i = 0; i < 40 * 80; ++i) ramp.push_back(i / 80 * 2 + i % 80);
  const std::string image = Png(40, 80, kGrey, ramp);
  for (const auto& [resize, step_down, step_across] :
       {std::tuple("10", 4.0, 4.0), {"20x10", 2, 8}, {"80,crop=6", 0.5, 0.5}}) {
    CAPTURE(resize);
    const Tensor result = Read(image, Input({1, 1, 6, 6}), {resize, "", "1/255"});
    for (int y = 0; y < 6; ++y) {
      for (int x = 0; x < 6; ++x) {
        const double expected = 2 * (19.5 + (y - 2.5) * step_down) + 39.5 + (x - 2.5) * step_across;
        CHECK(result.floats()[y * 6 + x] == doctest::Approx(expected));
      }
    }
  }
  CHECK(Read(image, Input({1, 1, -1, -1}), {"10"}).shape() == Shape{1, 1, 10, 20});
  CHECK_REJECTS(Read(image, Input({1, 1, 6, 8})), "give --resize 6x8 to stretch it");
  CHECK_REJECTS(Read(image, Input({1, 1, 6, 8}), {"8x6"}), "too small to give 6x8");
}

TEST_CASE("shrinking averages fine stripes rather than picking some") {
  Bytes stripes(30);
  for (int i = 0; i < 30; i += 3) stripes[i] = 240;
  CHECK(Pixels(Png(1, 30, kGrey, stripes), {1, 1, 1, 10}, {"1x10"})[5] == 80);
}

TEST_CASE("a JPEG or a PNG is turned upright") {
  const std::vector<Ints> corners = {{10, 30, 40}, {30, 10, 60}, {60, 40, 30}, {40, 60, 10},
                                     {10, 40, 30}, {40, 10, 60}, {60, 30, 40}, {30, 60, 10}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const int64_t width = orientation < 5 ? 24 : 16;
    const Ints pixels = Pixels(Jpeg(orientation), {1, 1, 16 * 24 / width, width});
    CHECK(Ints{pixels[0], pixels[width - 1], *(pixels.end() - width)} == corners[orientation - 1]);

    const std::string exif = Chunk("eXIf", Exif(orientation));
    const std::string before = Png(2, 3, kGrey, {10, 20, 30, 40, 50, 60}, 8, exif);
    std::string after = Png(2, 3, kGrey, {0, 10, 0, 20, 0, 30, 0, 40, 0, 50, 0, 60}, 16);
    after.insert(after.size() - Chunk("IEND", "").size(), exif);
    const int64_t across = width / 8;
    for (const auto& [png, type] : {std::pair(before, Type::kUint8), {after, Type::kUint16}}) {
      const Tensor image = Read(png, Input({1, 1, -1, -1}, type));
      const Ints values = image.ToInt64s();
      CHECK(image.shape() == Shape{1, 1, 6 / across, across});
      CHECK(Ints{values[0], values[across - 1], values[6 - across]} == corners[orientation - 1]);
    }
  }
}

TEST_CASE("an image that is cut short or too large is refused") {
  const Port any = Input({1, 3, -1, -1});
  const std::string png = Png(2, 2, kGrey, {1, 2, 3, 4});
  const std::string jpeg = Jpeg();
  for (size_t size = 4; size < png.size() - 16; ++size) {
    CHECK_REJECTS(Read(png.substr(0, size), any), "cannot decode image");
  }
  for (size_t size = 4; size < jpeg.size() - 2; size += 7) {
    CHECK_REJECTS(Read(jpeg.substr(0, size), any), "cannot decode image");
  }
  CHECK_REJECTS(Read(Png(8001, 8000, kGrey, {}), any), "over the limit of 64 megapixels");
}

TEST_CASE("the image options have one spelling, and say what they expect") {
  CHECK(Describe(Parse({"256, Crop=224", "(0.5 0.25 1)", "1/4", "bgr"})) ==
        "--resize 256,crop=224x224 --mean 0.5,0.25,1 --std 0.25 --channel-order bgr");
  CHECK(Describe(Parse({.order = "rgb"})).empty());
  CHECK_REJECTS(Parse({"224,224"}), "as in 240x320");
  CHECK_REJECTS(Parse({"0"}), "sides from 1 to 8000");
  CHECK_REJECTS(Parse({.mean = "0,5"}), "one number or one a channel");
  CHECK_REJECTS(Parse({.deviation = "0"}), "above 0");

  const Folder folder({{"x.npy", WriteNpy(Counting({2, 2}))}});
  CHECK(Samples::Open(folder["x.npy"], {Input({1, 2})}, Parse({"8"})).warnings() ==
        Names{"x.npy is not made of images, so it is read without --resize 8."});
}

}  // namespace
}  // namespace quantplan
