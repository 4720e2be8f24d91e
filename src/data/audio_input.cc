#include "src/data/audio_input.h"

#include <algorithm>
#include <cmath>
#include <sndfile.hh>

#include "src/base/text.h"
#include "src/data/fit.h"
#include "src/data/limits.h"

namespace quantplan {
namespace {

// An axis of at most this size holds channels. A longer one holds time, or features.
constexpr int64_t kMostAudioChannels = 8;

}  // namespace

class AudioInput::Recording : public SndfileHandle {
 public:
  explicit Recording(const InputFile& file) : SndfileHandle(file.path.c_str()) {
    if (error() != SF_ERR_NO_ERROR)
      throw InputError("{} cannot be read as a WAV file: {}", file.label, strError());
    if (frames() == 0) throw InputError("{} holds no sound", file.label);
    CheckSampleSize(std::min<int64_t>(frames(), kMostValuesInSample + 1) * channels(), file.label);
  }
};

std::optional<int> StatedSampleRate(const Model& model) {
  for (const char* key : {"sample_rate", "sampling_rate"}) {
    if (!model.metadata.contains(key)) continue;
    const std::optional<double> rate = ParseReal(model.metadata.at(key));
    if (rate && *rate >= 1 && *rate <= INT32_MAX) return static_cast<int>(*rate);
  }
  return std::nullopt;
}

AudioInput::AudioInput(const std::vector<Port>& inputs, std::optional<int> rate,
                       const InputFile& first)
    : input_(inputs[0]), shape_(input_.shape.value_or(Shape{1, -1})) {
  if (inputs.size() > 1) {
    throw InputError("a WAV file feeds one input, and the model has {}: give a .npz with them all",
                     Join(NamesOf(inputs)));
  }
  if (shape_.size() > 1) shape_[0] = 1;
  const auto may_be_time = [](int64_t size) { return size < 0 || size > kMostAudioChannels; };
  const auto time = std::ranges::find_if(shape_, may_be_time);
  if (std::ranges::count_if(shape_, may_be_time) != 1) {
    throw InputError(
        "the input '{}' is {}, which is not a waveform such as [1, 16000]. If it takes features, "
        "such as a spectrogram, compute those and give them as a .npy",
        input_.name, ShapeText(input_.shape.value_or(shape_)));
  }
  if (!IsFloating(input_.type) && input_.type != Type::kInt16) {
    throw InputError("the input '{}' is {}, and a WAV file feeds floats or int16", input_.name,
                     NameOf(input_.type));
  }
  time_axis_ = time - shape_.begin();
  channels_ = ElementCount(shape_) / *time;
  channels_first_ = ElementCount(std::span(shape_).subspan(time_axis_ + 1)) == 1;

  const Recording recording(first);
  rate_ = rate.value_or(recording.samplerate());
  whose_rate_ = rate ? "the model takes" : first.label + " has";
  if (!rate) {
    warnings_.push_back(std::format(
        "the recordings are at {} Hz, and the model does not state its rate. Give --sample-rate to "
        "have that checked.",
        rate_));
  }
  if (recording.channels() > channels_)
    warnings_.emplace_back("the model takes one channel, so those of a recording are averaged.");
}

Shape AudioInput::ShapeFor(const Recording& recording, const std::string& label) const {
  if (recording.samplerate() != rate_) {
    throw InputError("{} has a sample rate of {} Hz, and {} {} Hz: resample it", label,
                     recording.samplerate(), whose_rate_, rate_);
  }
  if (channels_ > 1 && recording.channels() != channels_) {
    throw InputError("the input '{}' takes {} channels, and {} has {}", input_.name, channels_,
                     label, recording.channels());
  }
  const int64_t length = shape_[time_axis_];
  if (length > 0 && recording.frames() != length) {
    const auto seconds = [&](int64_t frames) { return static_cast<double>(frames) / rate_; };
    throw InputError(
        "{} has a length of {} samples ({:.3g} s at {} Hz), and the input '{}' takes {} ({:.3g} "
        "s): cut, pad or resample it",
        label, recording.frames(), seconds(recording.frames()), rate_, input_.name, length,
        seconds(length));
  }
  Shape shape = shape_;
  shape[time_axis_] = recording.frames();
  return shape;
}

Shape AudioInput::ShapeOf(const InputFile& file) const {
  return ShapeFor(Recording(file), file.label);
}

Tensor AudioInput::Read(const InputFile& file) const {
  Recording recording(file);
  const Tensor values(Type::kFloat, ShapeFor(recording, file.label));
  const int64_t frames = recording.frames(), stored_channels = recording.channels();
  std::vector<float> stored(frames * stored_channels);
  if (recording.readf(stored.data(), frames) != frames)
    throw InputError("{} is cut short", file.label);

  const float share = static_cast<float>(channels_) / static_cast<float>(stored_channels);
  for (int64_t i = 0; i < std::ssize(stored); ++i) {
    const int64_t frame = i / stored_channels, channel = i % stored_channels % channels_;
    const int64_t at = channels_first_ ? channel * frames + frame : frame * channels_ + channel;
    values.floats()[at] += share * stored[i];
  }
  if (input_.type == Type::kInt16) {
    for (float& value : values.floats())
      value = std::clamp(std::round(value * 32768), -32768.0F, 32767.0F);
  }
  return CastChecked(values, input_, file.label);
}

}  // namespace quantplan
