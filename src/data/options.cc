#include "src/data/options.h"

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>

#include "src/base/text.h"
#include "src/data/limits.h"
#include "src/data/words.h"

namespace quantplan {
namespace {

std::vector<std::string> Split(std::string_view text, const char* separators) {
  std::vector<std::string> parts;
  boost::split(parts, text, boost::is_any_of(separators));
  return parts;
}

// One side, or a height and a width.
std::vector<int64_t> ParseSides(std::string_view text) {
  std::vector<int64_t> sides;
  for (const std::string& part : Split(text, "x")) {
    const std::optional<int64_t> side = ParseCount(part);
    if (!side || *side < 1 || *side > kLongestResizedSide || sides.size() == 2) {
      throw InputError(
          "expected a shorter side such as 256, a height and width such as 240x320, or "
          "256,crop=224, with sides from 1 to {}",
          kLongestResizedSide);
    }
    sides.push_back(*side);
  }
  return sides;
}

// Takes a list as Python prints it too.
std::vector<double> ParsePerChannel(std::string_view text) {
  std::vector<double> values;
  for (const std::string& item : Split(text, ", []()")) {
    if (item.empty()) continue;
    const size_t slash = item.find('/');
    const std::optional<double> top = ParseReal(item.substr(0, slash));
    const std::optional<double> bottom =
        slash == std::string::npos ? 1 : ParseReal(item.substr(slash + 1));
    if (!top || !bottom || *bottom == 0) throw InputError("'{}' is not a number", item);
    values.push_back(*top / *bottom);
  }
  if (values.size() != 1 && values.size() != 3 && values.size() != 4) {
    throw InputError("expected one number or one a channel, such as 0.5 or 0.485,0.456,0.406");
  }
  return values;
}

std::string SizeText(const ImageSize& size) {
  return std::format("{}x{}", size.height, size.width);
}

}  // namespace

void SetResize(DataOptions& options, std::string_view text) {
  const std::string lower = LowerCase(text);
  const size_t comma = lower.find(',');
  const std::vector<int64_t> sides = ParseSides(lower.substr(0, comma));
  Resize resize;
  if (sides.size() == 1) resize.shorter_side = sides[0];
  if (sides.size() == 2) resize.stretch = {sides[0], sides[1]};
  if (comma != std::string::npos) {
    const std::string_view rest = Trim(std::string_view(lower).substr(comma + 1));
    if (!rest.starts_with("crop=")) {
      throw InputError("expected a height and width as in 240x320, or a crop as in 256,crop=224");
    }
    const std::vector<int64_t> crop = ParseSides(rest.substr(5));
    resize.crop = {crop.front(), crop.back()};
  }
  options.resize = resize;
}

void SetMean(DataOptions& options, std::string_view text) { options.mean = ParsePerChannel(text); }

void SetDeviation(DataOptions& options, std::string_view text) {
  const std::vector<double> values = ParsePerChannel(text);
  if (std::ranges::min(values) <= 0) throw InputError("expected numbers above 0");
  options.deviation = values;
}

void SetChannelOrder(DataOptions& options, std::string_view text) {
  const std::string name = LowerCase(Trim(text));
  if (name != "rgb" && name != "bgr") throw InputError("expected rgb or bgr");
  options.channel_order = name == "rgb" ? ChannelOrder::kRgb : ChannelOrder::kBgr;
}

std::string Describe(const DataOptions& options) {
  std::vector<std::string> flags;
  if (const std::optional<Resize>& resize = options.resize) {
    flags.push_back(std::format(
        "--resize {}{}",
        resize->stretch ? SizeText(*resize->stretch) : std::to_string(resize->shorter_side),
        resize->crop ? ",crop=" + SizeText(*resize->crop) : ""));
  }
  if (!options.mean.empty()) flags.push_back("--mean " + Join(options.mean, ","));
  if (!options.deviation.empty()) flags.push_back("--std " + Join(options.deviation, ","));
  if (options.channel_order == ChannelOrder::kBgr) flags.emplace_back("--channel-order bgr");
  return Join(flags, " ");
}

}  // namespace quantplan
