#include "src/data/image_input.h"

#include <algorithm>
#include <cmath>

#include "src/base/text.h"
#include "src/data/fit.h"
#include "src/data/image.h"
#include "src/data/limits.h"
#include "src/data/resample.h"

namespace quantplan {
namespace {

bool IsChannelCount(int64_t size) { return size == 1 || size == 3 || size == 4; }

bool AnyAboveOne(const std::vector<double>& values) {
  return std::ranges::any_of(values, [](double value) { return value > 1; });
}

bool AreFractions(const std::vector<double>& values) {
  return !values.empty() && std::ranges::all_of(values, [](double v) { return v > 0 && v < 1; });
}

double WhiteFor(const DataOptions& options, Type type) {
  if (!IsFloating(type)) return type == Type::kUint16 ? 65535 : 255;
  if ((AnyAboveOne(options.mean) && AreFractions(options.deviation)) ||
      (AreFractions(options.mean) && AnyAboveOne(options.deviation))) {
    throw InputError(
        "of --mean {} and --std {}, one is for pixels up to 1 and the other for pixels up to 255: "
        "give both on one scale",
        Join(options.mean, ","), Join(options.deviation, ","));
  }
  return AnyAboveOne(options.mean) || AnyAboveOne(options.deviation) ? 255 : 1;
}

void SpreadOverChannels(std::vector<double>& values, double fallback, int64_t channels,
                        const char* flag) {
  if (values.size() > 1 && std::ssize(values) != channels) {
    throw InputError("{} has {} values, but the model takes {} channel{}", flag, values.size(),
                     channels, channels > 1 ? "s" : "");
  }
  values.resize(channels, values.empty() ? fallback : values[0]);
}

std::string InputSizeText(const ImageSize& size) {
  const auto side = [](int64_t length) { return length < 0 ? "?" : std::to_string(length); };
  return side(size.height) + "x" + side(size.width);
}

// The luma of ITU-R BT.601, which Pillow and OpenCV use.
double Grey(const float* rgb) { return 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]; }

}  // namespace

std::optional<ImageLayout> ImageLayoutOf(const Port& input) {
  if (!input.shape || (input.shape->size() != 3 && input.shape->size() != 4)) return {};
  const bool batch_axis = input.shape->size() == 4;
  const auto n = std::span(*input.shape).last(3);
  if (IsChannelCount(n[0]) && (n[0] == 3 || n[2] != 3)) {
    return ImageLayout{n[0], true, batch_axis, true, {n[1], n[2]}};
  }
  if (IsChannelCount(n[2])) return ImageLayout{n[2], false, batch_axis, true, {n[0], n[1]}};
  if (batch_axis) return {};
  return ImageLayout{1, true, true, false, {n[1], n[2]}};
}

ImageInput::ImageInput(const std::vector<Port>& inputs, DataOptions options)
    : input_(inputs.at(0)), options_(std::move(options)) {
  if (inputs.size() > 1) {
    throw InputError("images feed one input only: give .npz files with the keys {}",
                     Join(NamesOf(inputs)));
  }
  const std::optional<ImageLayout> layout = ImageLayoutOf(input_);
  if (!layout) {
    throw InputError(
        "images need an input with a height, a width and 1, 3 or 4 channels, but '{}' has {}",
        input_.name, input_.shape ? "shape " + ShapeText(*input_.shape) : "no shape");
  }
  layout_ = *layout;
  white_ = WhiteFor(options_, input_.type);
  SpreadOverChannels(options_.mean, 0, layout_.channels, "--mean");
  SpreadOverChannels(options_.deviation, 1, layout_.channels, "--std");
  if (input_.type == Type::kInt8 && options_.mean[0] == 0) {
    throw InputError("the int8 input '{}' cannot hold pixels up to 255: give --mean 128",
                     input_.name);
  }
}

ImageInput::Framing ImageInput::Frame(const ImageSize& size, const std::string& label) const {
  const ImageSize& wanted = layout_.size;
  const auto fits = [&](const ImageSize& given) {
    return Fits({given.height, given.width}, {wanted.height, wanted.width});
  };
  if (!options_.resize) {
    if (fits(size)) return {size, size};
    const int64_t longest = std::max(wanted.height, wanted.width);
    throw InputError(
        "{} is {} (height x width), but the input '{}' takes {}: give --resize {}x{} to stretch "
        "it, or --resize {} to scale its shorter side and keep the centre",
        label, InputSizeText(size), input_.name, InputSizeText(wanted),
        wanted.height < 0 ? size.height : wanted.height,
        wanted.width < 0 ? size.width : wanted.width, longest);
  }
  const Resize& resize = *options_.resize;
  const int64_t shorter = std::min(size.height, size.width);
  const ImageSize scaled = resize.stretch.value_or(ImageSize{
      size.height * resize.shorter_side / shorter, size.width * resize.shorter_side / shorter});
  const ImageSize kept =
      resize.crop.value_or(ImageSize{wanted.height < 0 ? scaled.height : wanted.height,
                                     wanted.width < 0 ? scaled.width : wanted.width});
  if (!fits(kept)) {
    throw InputError("--resize crops to {}, but the input '{}' takes {} (height x width)",
                     InputSizeText(kept), input_.name, InputSizeText(wanted));
  }
  if (kept.height > scaled.height || kept.width > scaled.width) {
    throw InputError("--resize makes {} {} (height x width), too small to give {}", label,
                     InputSizeText(scaled), InputSizeText(kept));
  }
  if (kept.height * kept.width > kMostPixels) {
    throw InputError("--resize makes {} {}, over the limit of {} megapixels", label,
                     InputSizeText(kept), kMostPixels / 1'000'000);
  }
  return {scaled, kept};
}

Shape ImageInput::ShapeFor(const ImageSize& size) const {
  Shape shape = {size.height, size.width};
  if (layout_.channel_axis) {
    shape.insert(layout_.channels_first ? shape.begin() : shape.end(), layout_.channels);
  }
  if (layout_.batch_axis) shape.insert(shape.begin(), 1);
  return shape;
}

Shape ImageInput::ShapeOf(const InputFile& file) const {
  return ShapeFor(Frame(ReadImageSize(file), file.label).kept);
}

Tensor ImageInput::Read(const InputFile& file) const {
  const Tensor image = ReadImage(file);
  const auto [scaled, kept] = Frame({image.shape()[0], image.shape()[1]}, file.label);
  const Tensor rgba = Resample(image, scaled, kept);
  const double scale = white_ / (image.type() == Type::kUint8 ? 255 : 65535);
  const bool whole = !IsFloating(input_.type);
  const int64_t pixels = kept.height * kept.width;
  const int64_t channels = layout_.channels;

  const Tensor result(Type::kFloat, ShapeFor(kept));
  const std::span<float> to = result.floats();
  for (int64_t c = 0; c < channels; ++c) {
    const int64_t source = options_.channel_order == ChannelOrder::kBgr && c < 3 ? 2 - c : c;
    const float* pixel = rgba.floats().data();
    for (int64_t i = 0; i < pixels; ++i, pixel += 4) {
      const double level = (channels == 1 ? Grey(pixel) : pixel[source]) * scale;
      const double value = (level - options_.mean[c]) / options_.deviation[c];
      to[layout_.channels_first ? c * pixels + i : i * channels + c] =
          static_cast<float>(whole ? std::round(value) : value);
    }
  }
  return CastChecked(result, input_, file.label);
}

}  // namespace quantplan
