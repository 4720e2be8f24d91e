// Part of the test suite, and also a target for libFuzzer: docs/data.md has the command.
#include "tests/data/fuzz_data.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/data/fit.h"
#include "src/data/samples.h"

namespace quantplan {
namespace {

void Require(bool condition, const std::string& fault) {
  if (!condition) throw std::logic_error(fault);
}

bool Accepts(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const InputError& error) {
    const std::string message = error.what();
    Require(message.find("upload") != std::string::npos || message.starts_with("images "),
            "no file is named in: " + message);
    return false;
  }
}

void ReadSamples(const InputFile& file, const std::vector<Port>& inputs) {
  const Samples samples = Samples::Open(file, inputs);
  Require(!samples.empty(), "no samples");
  for (const int run : {0, samples.Largest(), samples.size() - 1}) {
    const Tensors feed = samples[run];
    for (const Port& input : inputs) {
      const Tensor& tensor = feed.at(input.name);
      Require(tensor.type() == input.type, "wrong type");
      Require(!input.shape || Fits(tensor.shape(), *input.shape), "wrong shape");
      const Tensor wide = tensor.Cast(Type::kDouble);
      Require(std::ranges::all_of(wide.As<double>(), [](double v) { return std::isfinite(v); }),
              "not finite");
    }
  }
}

// Three samples, each in a file of its own.
Samples Labelled() {
  const ScratchFolder folder;
  for (const char* name : {"a.npy", "b.npy", "c.npy"}) {
    WriteFile(folder / name, WriteNpy(Tensor::Scalar(0)));
  }
  return Samples::Open({folder / ""}, {{"x", Type::kFloat, Shape{}}});
}

}  // namespace

bool TryData(std::string_view bytes) {
  static const ScratchFolder kFolder;
  static const Samples kLabelled = Labelled();
  static const std::vector<std::vector<Port>> kModels = {
      {{"x", Type::kFloat}},
      {{"x", Type::kUint8, Shape{-1, 3, 4, 4}}},
      {{"x", Type::kFloat16, Shape{2, -1}}, {"rate", Type::kInt64, Shape{}}}};
  const InputFile file{kFolder / "upload"};
  WriteFile(file.path, bytes);

  bool accepted = Accepts([&] {
    const Ints labels = ReadLabels(file, kLabelled);
    Require(labels.size() == 3 && std::ranges::min(labels) >= 0, "wrong labels");
  });
  for (const auto& inputs : kModels) accepted |= Accepts([&] { ReadSamples(file, inputs); });
  return accepted;
}

}  // namespace quantplan

// The test suite has the solver's entry point already.
#ifdef FUZZ_DATA
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quantplan::TryData({reinterpret_cast<const char*>(data), size});
  return 0;
}
#endif
