#include <doctest/doctest.h>

#include <cmath>

#include "tests/data/files.h"
#include "tests/support/checks.h"

namespace quantplan {
namespace {

using doctest::Contains;

std::string LittleEndian(int64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

// A PCM file as the RIFF specification lays it out. The values are interleaved, from -1 to 1.
std::string Wav(const std::vector<double>& values, int rate = 16000, int channels = 1,
                int bytes = 2) {
  std::string data;
  for (const double value : values)
    data += LittleEndian(static_cast<int64_t>(std::ldexp(value, 8 * bytes - 1)), bytes);
  const int frame = channels * bytes;
  const std::string chunks = "WAVEfmt " + LittleEndian(16, 4) + LittleEndian(1, 2) +
                             LittleEndian(channels, 2) + LittleEndian(rate, 4) +
                             LittleEndian(int64_t{rate} * frame, 4) + LittleEndian(frame, 2) +
                             LittleEndian(int64_t{8} * bytes, 2) + "LIST" + LittleEndian(4, 4) +
                             "INFO" + "data" + LittleEndian(std::ssize(data), 4) + data;
  return "RIFF" + LittleEndian(std::ssize(chunks), 4) + chunks;
}

const std::vector<double> kWave = {0, 0.5, -0.5, 0.25, -1, 0.125, 0, 0.75, -0.25, 0.5};

TEST_CASE("WAV files of any depth give the same waveform, in any layout of the input") {
  for (const Shape& shape : {Shape{1, 10}, {-1, -1}, {10}, {1, 1, -1}, {-1, 10, 1}}) {
    for (const int bytes : {2, 3, 4}) {
      const Folder folder({{"a.WAV", Wav(kWave, 16000, 1, bytes)}});

      CHECK(AllValues(Samples::Open(folder.whole(), {Input(shape)})) ==
            std::vector<float>(kWave.begin(), kWave.end()));
    }
  }
}

TEST_CASE("a stereo recording fills two channels, or is averaged for one") {
  const Folder folder({{"a.wav", Wav({0.5, 0, -0.5, 0.25}, 16000, 2)}});
  const auto values = [&](const Shape& shape) {
    return AllValues(Samples::Open(folder.whole(), {Input(shape)}));
  };

  CHECK(values({1, 2, -1}) == std::vector<float>{0.5, -0.5, 0, 0.25});
  CHECK(values({1, -1, 2}) == std::vector<float>{0.5, 0, -0.5, 0.25});
  CHECK(values({1, -1}) == std::vector<float>{0.25, -0.125});
}

TEST_CASE("recordings may differ in length, and their folders are their classes") {
  const Folder folder({{"no/a.wav", Wav({0.5})}, {"yes/a.wav", Wav(kWave)}});
  const Samples samples = Samples::Open(folder.whole(), {Input({1, -1}, Type::kInt16)});

  CHECK(samples.Largest() == 1);
  CHECK(samples[0].at("x").ToInt64s() == Ints{16384});
  CHECK(samples.folder_labels() == Ints{0, 1});
}

TEST_CASE("a recording that does not fit gets a message that says how") {
  const Folder folder({{"a.wav", Wav(kWave)}, {"b.wav", Wav(kWave, 8000)}});
  const auto open = [&](const InputFile& data, const Shape& shape, std::optional<int> rate = {}) {
    Samples::Open(data, {Input(shape)}, {.sample_rate = rate});
  };

  CHECK_THROWS_WITH(
      open(folder.whole(), {1, 10}),
      "data/b.wav has a sample rate of 8000 Hz, and data/a.wav has 16000 Hz: resample it");
  CHECK_THROWS_WITH(open(folder.whole(), {1, 10}, 8000),
                    Contains("a.wav has a sample rate of 16000 Hz, and the model takes 8000 Hz"));
  CHECK_THROWS_WITH(open(folder["a.wav"], {1, 16000}),
                    Contains("a.wav has a length of 10 samples"));
  CHECK_THROWS_WITH(open(folder["a.wav"], {1, 49, 10}), Contains("which is not a waveform"));
  CHECK_THROWS_WITH(open(Folder({{"a.wav", "RIFF"}}).whole(), {1, 10}),
                    Contains("data/a.wav cannot be read as a WAV file"));
  CHECK_THROWS_WITH(open(Folder({{"a.wav", Wav({})}}).whole(), {1, -1}),
                    Contains("holds no sound"));
}

}  // namespace
}  // namespace quantplan
