#pragma once

#include "src/data/input_file.h"
#include "src/model/model.h"

namespace quantplan {

// The rate that a model's metadata gives, if any.
std::optional<int> StatedSampleRate(const Model& model);

// Turns WAV files into a batch of one for a model that takes a waveform. Nothing is resampled,
// padded or cut, as that would not be what the model is given later. Everything throws InputError.
class AudioInput {
 public:
  // Without the model's `rate`, every file must have that of the `first`.
  AudioInput(const std::vector<Port>& inputs, std::optional<int> rate, const InputFile& first);

  // From the file's header alone.
  [[nodiscard]] Shape ShapeOf(const InputFile& file) const;
  [[nodiscard]] Tensor Read(const InputFile& file) const;

  [[nodiscard]] const Names& warnings() const { return warnings_; }

 private:
  class Recording;
  [[nodiscard]] Shape ShapeFor(const Recording& recording, const std::string& label) const;

  Port input_;
  Shape shape_;  // Of one sample, with -1 for its length if that is open.
  size_t time_axis_ = 0;
  int64_t channels_ = 1;
  bool channels_first_ = true;
  int rate_ = 0;
  std::string whose_rate_;  // As "the model takes".
  Names warnings_;
};

}  // namespace quantplan
