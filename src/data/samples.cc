#include "src/data/samples.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/data/fit.h"
#include "src/data/source.h"

namespace quantplan {
namespace {

Source OpenSource(const InputFile& file, const std::vector<Port>& inputs,
                  const DataOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(file.path, ignored)) {
    return OpenFiles(ListSamples(file), inputs, options);
  }
  const FileKind kind = KindOf(file);
  if (kind != FileKind::kImage && kind != FileKind::kAudio) return OpenStack(file, kind, inputs);
  const SampleFiles alone{.folder = {file.path.parent_path(), file.label},
                          .kind = kind,
                          .names = {file.path.filename()},
                          .lone_file = true};
  return OpenFiles(alone, inputs, options);
}

// The inputs that the data must have. It may leave out all of a decoder's past, but not a part.
std::vector<Port> InputsToRead(const InputFile& data, const std::vector<Port>& inputs) {
  const auto is_past = [](const Port& input) { return input.empty_shape.has_value(); };
  std::vector<Port> others = inputs;
  if (std::erase_if(others, is_past) == 0 || others.empty()) return inputs;
  std::error_code ignored;
  const InputFile file =
      std::filesystem::is_directory(data.path, ignored) ? ListSamples(data)[0] : data;
  const FileKind kind = KindOf(file);
  if (kind != FileKind::kArray && kind != FileKind::kOther) return others;
  const Names keys = ArrayFile::Keys(file);
  const bool has_past = std::ranges::any_of(inputs, [&](const Port& input) {
    return is_past(input) && std::ranges::count(keys, input.name) > 0;
  });
  return has_past ? inputs : others;
}

// Adds an empty past for each input that the feed lacks, with the batch of the others.
Tensors WithEmptyPast(Tensors feed, const std::vector<Port>& inputs) {
  const auto batched = std::ranges::find_if(inputs, [&](const Port& input) {
    return feed.contains(input.name) && feed.at(input.name).rank() > 1;
  });
  const int64_t batch = batched == inputs.end() ? 1 : feed.at(batched->name).shape()[0];
  for (const Port& input : inputs) {
    if (feed.contains(input.name)) continue;
    Shape shape = input.empty_shape.value();
    std::ranges::replace(shape, -1, batch);
    feed[input.name] = Tensor(input.type, shape);
  }
  return feed;
}

}  // namespace

Samples::Samples(int count, std::function<Tensors(int)> read)
    : read_(std::move(read)), order_(count) {
  std::iota(order_.begin(), order_.end(), 0);
}

Samples Samples::Open(const InputFile& file, const std::vector<Port>& inputs,
                      const DataOptions& options) {
  Source source = OpenSource(file, InputsToRead(file, inputs), options);
  Origin& origin = source.origin;
  origin.label = file.label;
  if (const int64_t left = origin.samples % source.batch; left > 0) {
    origin.warnings.push_back(
        std::format("the model takes {} samples at a time, which leaves out the last {} of the {} "
                    "in {}.",
                    source.batch, left, origin.samples, file.label));
  }
  if (options.given() && !origin.images) {
    origin.warnings.push_back(std::format("{} is not made of images, so it is read without {}.",
                                          file.label, Describe(options)));
  }
  Samples samples(static_cast<int>(origin.samples / source.batch),
                  [inputs, read = std::move(source.read)](int run) {
                    return WithEmptyPast(read(run), inputs);
                  });
  samples.batch_ = source.batch;
  samples.origin_ = std::make_shared<Origin>(std::move(origin));
  return samples;
}

Samples Samples::Synthetic(const std::vector<Port>& inputs, int count, unsigned seed) {
  for (const Port& input : inputs) {
    if (!input.shape) throw InputError("the input '{}' has no shape: give --calib", input.name);
  }
  Samples samples(count, [=](int run) {
    std::mt19937 random(seed * 7919 + run);
    std::normal_distribution<float> normal;
    Tensors feed;
    for (const Port& input : inputs) {
      Shape shape = input.empty_shape.value_or(*input.shape);
      std::ranges::replace(shape, -1, 1);
      const Tensor values(Type::kFloat, shape);
      if (NameOf(input.type).starts_with("float")) {
        std::ranges::generate(values.floats(), [&] { return normal(random); });
      }
      feed[input.name] = values.Cast(input.type);
    }
    return feed;
  });
  samples.batch_ = FixedBatch(inputs);
  return samples;
}

int Samples::Largest() const {
  if (origin_->values.empty()) return 0;
  const auto values = [&](int position) { return origin_->values[position]; };
  return static_cast<int>(std::ranges::max_element(order_, {}, values) - order_.begin());
}

Samples Samples::Transformed(std::function<Tensors(Tensors)> change) const {
  Samples changed = *this;
  changed.read_ = [read = read_, change = std::move(change)](int run) { return change(read(run)); };
  return changed;
}

Samples Samples::Shuffled(unsigned seed) const {
  Samples shuffled = *this;
  std::ranges::shuffle(shuffled.order_, std::mt19937(seed));
  return shuffled;
}

Samples Samples::At(std::vector<int> positions) const {
  Samples chosen = *this;
  chosen.order_ = std::move(positions);
  return chosen;
}

Samples Samples::Slice(int first, int count) const {
  auto kept = order_ | std::views::drop(first) | std::views::take(count);
  return At({kept.begin(), kept.end()});
}

std::string HashData(const InputFile& data) {
  if (!std::filesystem::is_directory(data.path)) return HashFile(data.path);
  std::string lines;
  for (const Names names = ListSamples(data).names; const std::string& name : names)
    lines += name + " " + HashFile(data.path / name) + "\n";
  return HashBytes(lines);
}

}  // namespace quantplan
