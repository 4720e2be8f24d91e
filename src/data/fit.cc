#include "src/data/fit.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// A raw file has no shape of its own, so its length can settle one size at most.
ArrayFile RawArrayFor(const std::vector<Port>& inputs, const InputFile& file) {
  if (inputs.size() != 1) {
    throw InputError("{} is raw, so it feeds one input only: give a .npz with the keys {}",
                     file.label, Join(NamesOf(inputs)));
  }
  const Port& input = inputs[0];
  if (!input.shape || std::ranges::count(*input.shape | std::views::drop(1), -1) > 0) {
    throw InputError("{} is raw, and the input '{}' has sizes that are not fixed: give .npy files",
                     file.label, input.name);
  }
  Shape row = *input.shape;
  if (row.size() > 1 && (row[0] <= 1 || FixedBatch(inputs) > 1)) row.erase(row.begin());
  if (row == Shape{-1}) row.clear();
  return ArrayFile::OpenRaw(file, input.type, row);
}

// The finite values that a type holds lie strictly between these.
std::pair<double, double> BoundsOf(Type type) {
  if (type == Type::kFloat16) return {-65520, 65520};
  if (type == Type::kFloat) return {-0x1.ffffffp127, 0x1.ffffffp127};
  if (type == Type::kDouble) return {-INFINITY, INFINITY};
  if (type == Type::kBool) return {-1, 2};
  const double count = std::ldexp(1, BitsOf(type));
  if (NameOf(type).starts_with('u')) return {-1, count};
  return {-count / 2 - 1, count / 2};
}

}  // namespace

bool IsFloating(Type type) {
  return type == Type::kFloat || type == Type::kDouble || type == Type::kFloat16;
}

int FixedBatch(const std::vector<Port>& inputs) {
  int64_t batch = 0;
  for (const Port& input : inputs) {
    if (!input.shape || input.shape->size() < 2) continue;
    const Shape& shape = *input.shape;
    const bool lone_image = shape.size() == 3 && (shape[0] == 3 || shape[2] == 3);
    if (batch == 0) batch = lone_image ? 1 : shape[0];
    // A recurrent state has the batch on its second axis.
    if (batch <= 1 || (shape[0] != batch && shape[1] != batch)) return 1;
  }
  return static_cast<int>(std::clamp<int64_t>(batch, 1, INT32_MAX));
}

int BatchOfWholeInputs(const std::vector<Port>& inputs) {
  const auto images = [](const Port& input) { return input.shape && input.shape->size() >= 4; };
  return std::ranges::any_of(inputs, images) ? FixedBatch(inputs) : 1;
}

std::vector<ArrayFile> ArraysFor(const std::vector<Port>& inputs, const InputFile& file,
                                 FileKind kind) {
  if (kind == FileKind::kRaw) return {RawArrayFor(inputs, file)};
  Names wanted = NamesOf(inputs);
  const auto choose = [&](const Names& keys) {
    if (keys.size() == 1 && wanted.size() == 1) wanted = keys;
    for (const std::string& name : wanted) {
      if (std::ranges::count(keys, name) > 0) continue;
      throw InputError("{} has no array named '{}': it has {}{}, and the model takes {}",
                       file.label, name, Join(keys | std::views::take(8)),
                       keys.size() > 8 ? " and more" : "", Join(wanted));
    }
    return wanted;
  };
  const auto by_key = ArrayFile::Open(file.path, file.label, choose);
  if (wanted.size() == 1) return {by_key.begin()->second};
  if (by_key.contains("")) {
    throw InputError("{} is a single array: give a .npz with the keys {}", file.label,
                     Join(wanted));
  }
  std::vector<ArrayFile> arrays;
  for (const std::string& name : wanted) arrays.push_back(by_key.at(name));
  return arrays;
}

bool Fits(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(shape, declared,
                            [](int64_t size, int64_t want) { return want < 0 || size == want; });
}

std::optional<Shape> AsBatchOfOne(const Shape& sample, const Shape& declared) {
  if (declared.empty()) return {};
  Shape one = declared;
  one[0] = 1;
  Shape shape = sample;
  shape.insert(shape.begin(), 1);
  if (Fits(shape, one)) return shape;
  if (Fits(sample, one)) return sample;

  const Shape sizes = WithoutOnes(sample);
  if (!Fits(sizes, WithoutOnes(one))) return {};
  auto next = sizes.begin();
  for (int64_t& size : one) size = size == 1 ? 1 : *next++;
  return one;
}

std::string LayoutHint(const Shape& stored, const Shape& declared) {
  if ((stored.size() != 3 && stored.size() != 4) || declared.size() != 4) return "";
  const bool batched = stored.size() == 4;
  const auto image = std::span(stored).last(3);
  if (Fits({declared[0], image[2], image[0], image[1]}, declared)) {
    return std::format(". The data looks like NHWC and the model takes NCHW: use transpose({})",
                       batched ? "0, 3, 1, 2" : "2, 0, 1");
  }
  if (Fits({declared[0], image[1], image[2], image[0]}, declared)) {
    return std::format(". The data looks like NCHW and the model takes NHWC: use transpose({})",
                       batched ? "0, 2, 3, 1" : "1, 2, 0");
  }
  return "";
}

Tensor CastChecked(const Tensor& stored, const Port& input, const std::string& label,
                   std::optional<int64_t> first_row) {
  const bool whole = !IsFloating(input.type);
  if (whole && stored.type() == input.type) return stored;
  const auto [below, above] = BoundsOf(input.type);
  const Tensor wide = stored.Cast(Type::kDouble);
  const std::span<double> values = wide.As<double>();
  const auto fault = std::ranges::find_if_not(values, [&](double value) {
    return value > below && value < above && (!whole || value == std::floor(value));
  });
  if (fault == values.end()) return stored.Cast(input.type);

  std::string place;
  if (first_row) {
    const int64_t row = (fault - values.begin()) / (stored.size() / stored.shape()[0]);
    place = std::format(" in sample {}", *first_row + row);
  }
  if (!std::isfinite(*fault)) {
    throw InputError("{} has {}{}{} the input '{}'", label, std::isnan(*fault) ? "NaN" : "infinity",
                     place, first_row ? " (counting from 0) of" : " for", input.name);
  }
  throw InputError("{} has the value {}{}, which the {} input '{}' cannot hold", label, *fault,
                   place, NameOf(input.type), input.name);
}

}  // namespace quantplan
