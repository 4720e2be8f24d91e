#include <algorithm>

#include "src/data/audio_input.h"
#include "src/data/fit.h"
#include "src/data/image_input.h"
#include "src/data/limits.h"
#include "src/data/source.h"

namespace quantplan {
namespace {

// The shape in which a file's array feeds the input: whole, or as one of a batch.
Shape ShapeFor(const Port& input, const Shape& stored, const std::string& label) {
  if (!input.shape) return stored;
  const Shape& declared = *input.shape;
  if (declared.empty() && ElementCount(stored) == 1) return {};
  if (Fits(stored, declared)) {
    if (declared.size() >= 4 && declared[0] < 0 && stored[0] > 1) {
      throw InputError("{} has {} samples: give one a file, or one file with them all", label,
                       stored[0]);
    }
    return stored;
  }
  if (stored[0] == 1 && Fits({stored.begin() + 1, stored.end()}, declared)) {
    return {stored.begin() + 1, stored.end()};
  }
  if (const auto one = AsBatchOfOne(stored, declared)) return *one;
  throw InputError("{} has shape {}, but the input '{}' expects {}, with one sample a file{}",
                   label, ShapeText(stored), input.name, ShapeText(declared),
                   LayoutHint(stored, declared));
}

// Reads the inputs that one file holds.
class FileReader {
 public:
  FileReader(SampleFiles files, std::vector<Port> inputs, const DataOptions& options)
      : files_(std::move(files)), inputs_(std::move(inputs)) {
    if (files_.kind == FileKind::kImage) image_.emplace(inputs_, options);
    if (files_.kind == FileKind::kAudio) audio_.emplace(inputs_, options.sample_rate, files_[0]);
  }

  [[nodiscard]] Names Warnings() const { return audio_ ? audio_->warnings() : Names{}; }

  [[nodiscard]] std::vector<Tensor> Read(size_t index) const {
    const InputFile file = files_[index];
    if (image_) return {image_->Read(file)};
    if (audio_) return {audio_->Read(file)};
    const std::vector<ArrayFile> arrays = ArraysFor(inputs_, file, KindOf(file));
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Shape shape = ShapeFor(inputs_[i], arrays[i].shape(), file.label);
      CheckSampleSize(ElementCount(shape), file.label);
      const Tensor stored = arrays[i].Rows(0, arrays[i].shape()[0]);
      tensors.push_back(CastChecked(stored, inputs_[i], file.label).Reshaped(shape));
    }
    return tensors;
  }

  // Checks an array's values on the way. An image or a recording is not decoded, as few of many may
  // be used.
  [[nodiscard]] std::vector<Shape> Shapes(size_t index) const {
    if (image_) return {image_->ShapeOf(files_[index])};
    if (audio_) return {audio_->ShapeOf(files_[index])};
    std::vector<Shape> shapes;
    for (const Tensor& tensor : Read(index)) shapes.push_back(tensor.shape());
    return shapes;
  }

  [[nodiscard]] Tensors ReadRun(int run, int files_per_run) const {
    Tensors feed;
    for (int k = 0; k < files_per_run; ++k) {
      const std::vector<Tensor> parts = Read(run * files_per_run + k);
      for (size_t i = 0; i < parts.size(); ++i) Place(parts[i], k, inputs_[i], feed);
    }
    return feed;
  }

 private:
  // An input that each file holds whole, such as a scalar, comes from the first of a batch.
  void Place(const Tensor& part, int k, const Port& input, Tensors& feed) const {
    if (!input.shape || Fits(part.shape(), *input.shape)) {
      feed.emplace(input.name, part);
      return;
    }
    Shape shape = part.shape();
    shape[0] = input.shape->front();
    if (k == 0) feed[input.name] = Tensor(input.type, shape);
    const Tensor& batch = feed.at(input.name);
    if (batch.shape() != shape || k >= shape[0]) {
      throw InputError("{} changed while it was being read", files_.folder.label);
    }
    std::ranges::copy(part.bytes(), batch.As<char>().begin() + k * part.byte_size());
  }

  SampleFiles files_;
  std::vector<Port> inputs_;
  std::optional<ImageInput> image_;
  std::optional<AudioInput> audio_;
};

// 1, or the fixed batch if the file holds one sample of it.
int FilesPerRun(const std::vector<Port>& inputs, const std::vector<Shape>& shapes,
                const std::string& label) {
  int64_t count = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Shape>& declared = inputs[i].shape;
    if (!declared || Fits(shapes[i], *declared)) continue;
    if (declared->front() < 1 || (count > 1 && count != declared->front())) {
      throw InputError("{} gives shape {} for the input '{}', which expects {}", label,
                       ShapeText(shapes[i]), inputs[i].name, ShapeText(*declared));
    }
    count = declared->front();
  }
  return static_cast<int>(std::min<int64_t>(count, INT32_MAX));
}

}  // namespace

Source OpenFiles(const SampleFiles& files, const std::vector<Port>& inputs,
                 const DataOptions& options) {
  const auto reader = std::make_shared<const FileReader>(files, inputs, options);
  const int count = static_cast<int>(files.names.size());
  const int files_per_run = FilesPerRun(inputs, reader->Shapes(0), files[0].label);
  if (count < files_per_run) {
    throw InputError("{} has {} samples, but the model takes {} at a time", files.folder.label,
                     count, files_per_run);
  }

  Source source{.read = [=](int run) { return reader->ReadRun(run, files_per_run); },
                .batch = files_per_run > 1 ? files_per_run : BatchOfWholeInputs(inputs)};
  Samples::Origin& origin = source.origin;
  std::vector<Shape> run_shapes;
  for (int index = 0; index < count - count % files_per_run; ++index) {
    const std::vector<Shape> shapes = reader->Shapes(index);
    if (index % files_per_run == 0) {
      run_shapes = shapes;
      origin.values.push_back(0);
    }
    if (shapes != run_shapes || FilesPerRun(inputs, shapes, files[index].label) != files_per_run) {
      throw InputError(
          "{} differs in shape from the file before it, and the model's batch is fixed",
          files[index].label);
    }
    for (const Shape& shape : shapes) origin.values.back() += ElementCount(shape);
  }
  if (std::ranges::min(origin.values) == std::ranges::max(origin.values)) origin.values.clear();

  origin.samples = int64_t{count} * (source.batch / files_per_run);
  if (origin.samples == count) {
    origin.files = files.names;
    origin.folder_labels = files.classes;
    origin.named_classes = files.named_classes;
  }
  origin.warnings = files.warnings;
  std::ranges::copy(reader->Warnings(), std::back_inserter(origin.warnings));
  origin.images = files.kind == FileKind::kImage;
  if (origin.images && IsFloating(inputs[0].type) && options.mean.empty() &&
      options.deviation.empty()) {
    origin.warnings.emplace_back(
        "without --mean or --std, pixels run from 0 to 1. Give those of the model's training; "
        "--std 1/255 makes them run to 255.");
  }
  return source;
}

}  // namespace quantplan
