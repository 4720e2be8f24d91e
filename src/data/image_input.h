#pragma once

#include "src/data/input_file.h"
#include "src/data/options.h"
#include "src/model/model.h"

namespace quantplan {

// Where an input has its channels and its sizes, which are -1 if they are not fixed.
struct ImageLayout {
  int64_t channels = 1;
  bool channels_first = true;
  bool batch_axis = true;
  bool channel_axis = true;
  ImageSize size;
};

// Nothing if the shape is not that of an image with 1, 3 or 4 channels.
std::optional<ImageLayout> ImageLayoutOf(const Port& input);

// Turns image files into a batch of one for a model's input. Everything throws InputError.
class ImageInput {
 public:
  ImageInput(const std::vector<Port>& inputs, DataOptions options);

  // From the file's header alone.
  [[nodiscard]] Shape ShapeOf(const InputFile& file) const;
  [[nodiscard]] Tensor Read(const InputFile& file) const;

 private:
  struct Framing {
    ImageSize scaled;
    ImageSize kept;
  };
  [[nodiscard]] Framing Frame(const ImageSize& size, const std::string& label) const;
  [[nodiscard]] Shape ShapeFor(const ImageSize& size) const;

  Port input_;
  DataOptions options_;  // With one mean and one deviation for each channel.
  ImageLayout layout_;
  double white_ = 1;  // The value of a full pixel before the mean is taken off.
};

}  // namespace quantplan
