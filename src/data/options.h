// How images and recordings become a model's input.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quantplan {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

struct Resize {
  // One of these two is set. The first keeps the aspect ratio.
  int64_t shorter_side = 0;
  std::optional<ImageSize> stretch;
  // The centre that is kept. By default, the size of the model's input.
  std::optional<ImageSize> crop;
};

enum class ChannelOrder { kRgb, kBgr };

struct DataOptions {
  std::optional<Resize> resize;
  // Empty, one value, or one a channel in the model's order. The input is (pixel - mean) /
  // deviation, where pixels run to 255 if any of these is above 1, and otherwise to 1.
  std::vector<double> mean;
  std::vector<double> deviation;
  std::optional<ChannelOrder> channel_order;
  std::optional<int> sample_rate;  // That recordings must have. It changes no value.

  // Whether any option for images is.
  [[nodiscard]] bool given() const {
    return resize || !mean.empty() || !deviation.empty() || channel_order == ChannelOrder::kBgr;
  }
};

// Each takes the text of its flag, and throws InputError.
void SetResize(DataOptions& options, std::string_view text);  // 256, 240x320, 256,crop=224
void SetMean(DataOptions& options, std::string_view text);
void SetDeviation(DataOptions& options, std::string_view text);
void SetChannelOrder(DataOptions& options, std::string_view text);

// The flags that give these options, in one spelling. Empty for the defaults.
std::string Describe(const DataOptions& options);

}  // namespace quantplan
