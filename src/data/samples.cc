#include "src/data/samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/data/npy.h"

namespace quantplan {
namespace {

// How an array's rows become the values of one input.
struct Binding {
  Port input;
  ArrayFile array;
  int64_t rows_per_run = 1;
  Shape shape;

  [[nodiscard]] Tensor Raw(int run) const { return array.Rows(run * rows_per_run, rows_per_run); }
  [[nodiscard]] int runs() const { return static_cast<int>(array.shape()[0] / rows_per_run); }
};

bool Fits(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(shape, declared,
                            [](int64_t size, int64_t want) { return want < 0 || size == want; });
}

std::string LayoutHint(const Shape& shape, const Shape& declared) {
  if (shape.size() != 4 || declared.size() != 4) return "";
  if (Fits({declared[0], shape[3], shape[1], shape[2]}, declared)) {
    return ". The data looks like NHWC and the model takes NCHW: use transpose(0, 3, 1, 2)";
  }
  if (Fits({declared[0], shape[2], shape[3], shape[1]}, declared)) {
    return ". The data looks like NCHW and the model takes NHWC: use transpose(0, 2, 3, 1)";
  }
  return "";
}

Binding Bind(const Port& input, const ArrayFile& array, const std::string& label) {
  const Shape& stored = array.shape();
  const Shape row(stored.begin() + 1, stored.end());
  if (input.shape && Fits(row, *input.shape)) return {input, array, 1, row};  // Stacked inputs.

  Shape batch = stored;
  batch[0] = input.shape && !input.shape->empty() ? std::max<int64_t>(input.shape->front(), 1) : 1;
  if (input.shape && !Fits(batch, *input.shape)) {
    throw InputError(
        "{} has shape {}, but the input '{}' expects {}, with samples along the first "
        "axis{}",
        label, ShapeText(stored), input.name, ShapeText(*input.shape),
        LayoutHint(stored, *input.shape));
  }
  if (stored[0] < batch[0]) {
    throw InputError("{} has {} samples, but the input '{}' takes {} at a time", label, stored[0],
                     input.name, batch[0]);
  }
  return {input, array, batch[0], batch};
}

void CheckValues(const Binding& binding, const std::string& label) {
  const Type type = binding.input.type;
  const bool whole = type != Type::kFloat && type != Type::kDouble && type != Type::kFloat16;
  for (int run = 0; run < binding.runs(); ++run) {
    const Tensor raw = binding.Raw(run).Cast(Type::kDouble);
    const Tensor cast = raw.Cast(type).Cast(Type::kDouble);
    const std::span<double> before = raw.As<double>();
    const std::span<double> after = cast.As<double>();
    for (size_t i = 0; i < before.size(); ++i) {
      if (whole ? before[i] == after[i] : std::isfinite(after[i])) continue;
      const int64_t sample = run * binding.rows_per_run + i * binding.rows_per_run / before.size();
      if (!std::isfinite(before[i])) {
        throw InputError("{} has {} in sample {} (counting from 0) of the input '{}'", label,
                         std::isnan(before[i]) ? "NaN" : "infinity", sample, binding.input.name);
      }
      throw InputError("{} has the value {} in sample {}, which the {} input '{}' cannot hold",
                       label, before[i], sample, NameOf(type), binding.input.name);
    }
  }
}

}  // namespace

Samples::Samples(int count, std::function<Tensors(int)> read)
    : read_(std::move(read)), order_(count) {
  std::iota(order_.begin(), order_.end(), 0);
}

Samples Samples::Open(const InputFile& file, const std::vector<Port>& inputs, const DataOptions&) {
  const auto arrays = ArrayFile::Open(file.path, file.label);
  std::vector<Binding> bindings;
  for (const Port& input : inputs) {
    const auto array =
        arrays.size() == 1 && inputs.size() == 1 ? arrays.begin() : arrays.find(input.name);
    if (array == arrays.end()) {
      throw InputError("{} has no array named '{}': give a .npz with the keys {}", file.label,
                       input.name, Join(NamesOf(inputs)));
    }
    const Binding& binding = bindings.emplace_back(Bind(input, array->second, file.label));
    if (binding.runs() != bindings[0].runs()) {
      throw InputError("{} has {} samples for '{}' but {} for '{}'", file.label, bindings[0].runs(),
                       inputs[0].name, binding.runs(), input.name);
    }
    CheckValues(binding, file.label);
  }
  Samples samples(bindings.at(0).runs(), [bindings](int run) {
    Tensors feed;
    for (const Binding& binding : bindings) {
      feed[binding.input.name] = binding.Raw(run).Cast(binding.input.type).Reshaped(binding.shape);
    }
    return feed;
  });
  samples.batch_ = static_cast<int>(bindings[0].rows_per_run);
  return samples;
}

Samples Samples::Synthetic(const std::vector<Port>& inputs, int count, unsigned seed) {
  for (const Port& input : inputs) {
    if (!input.shape) throw InputError("the input '{}' has no shape: give --calib", input.name);
  }
  return {count, [=](int run) {
            std::mt19937 random(seed * 7919 + run);
            std::normal_distribution<float> normal;
            Tensors feed;
            for (const Port& input : inputs) {
              Shape shape = *input.shape;
              std::ranges::replace(shape, -1, 1);
              const Tensor values(Type::kFloat, shape);
              if (NameOf(input.type).starts_with("float")) {
                std::ranges::generate(values.floats(), [&] { return normal(random); });
              }
              feed[input.name] = values.Cast(input.type);
            }
            return feed;
          }};
}

Samples Samples::Shuffled(unsigned seed) const {
  Samples shuffled = *this;
  std::ranges::shuffle(shuffled.order_, std::mt19937(seed));
  return shuffled;
}

Samples Samples::Slice(int first, int count) const {
  Samples slice = *this;
  auto kept = order_ | std::views::drop(first) | std::views::take(count);
  slice.order_.assign(kept.begin(), kept.end());
  return slice;
}

std::vector<int64_t> ReadLabels(const InputFile& file) {
  const auto arrays = ArrayFile::Open(file.path, file.label);
  if (arrays.size() != 1)
    throw InputError("{} has several arrays: give the labels alone", file.label);
  const ArrayFile& array = arrays.begin()->second;
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < array.shape()[0]; ++i) {
    const Tensor row = array.Rows(i, 1).Cast(Type::kDouble);
    const std::span<double> values = row.As<double>();
    const double label =
        values.size() == 1 ? values[0]
                           : static_cast<double>(std::ranges::max_element(values) - values.begin());
    if (!(label >= 0 && label < 1e9) || label != std::floor(label)) {
      throw InputError("{} has the label {} for sample {}: labels count from 0", file.label, label,
                       i);
    }
    labels.push_back(static_cast<int64_t>(label));
  }
  return labels;
}

}  // namespace quantplan
