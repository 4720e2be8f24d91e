#include <algorithm>

#include "src/data/fit.h"
#include "src/data/limits.h"
#include "src/data/source.h"

namespace quantplan {
namespace {

// How an array's rows become the values of one input.
struct Binding {
  Port input;
  ArrayFile array;
  int64_t rows_per_run = 1;
  Shape shape;
  bool rows_are_batch = false;  // Rather than whole inputs, or parts of a lone sample.

  [[nodiscard]] int64_t runs() const { return array.shape()[0] / rows_per_run; }
  // An array that fills the input just once serves every run.
  [[nodiscard]] bool once() const { return array.shape()[0] == rows_per_run; }
  [[nodiscard]] Tensor Read(int run) const {
    return array.Rows(once() ? 0 : run * rows_per_run, rows_per_run)
        .Cast(input.type)
        .Reshaped(shape);
  }
};

Binding Bind(const Port& input, const ArrayFile& array, const std::string& label) {
  const Shape& stored = array.shape();
  if (stored[0] == 0) throw InputError("{} has no samples for '{}'", label, input.name);
  const Shape row(stored.begin() + 1, stored.end());
  const Shape declared = input.shape.value_or(Shape(stored.size(), -1));
  if (Fits(row, declared)) return {input, array, 1, row};

  if (auto shape = AsBatchOfOne(row, declared)) {
    const int64_t batch = shape->front() = std::max<int64_t>(declared[0], 1);
    if (stored[0] < batch) {
      throw InputError("{} has {} samples, but the input '{}' takes {} at a time", label, stored[0],
                       input.name, batch);
    }
    return {input, array, batch, *shape, true};
  }
  if (const auto lone = AsBatchOfOne(stored, declared); lone && Fits(*lone, declared)) {
    return {input, array, stored[0], *lone};
  }
  throw InputError(
      "{} has shape {}, but the input '{}' expects {}, with samples along the first axis{}", label,
      ShapeText(stored), input.name, ShapeText(declared), LayoutHint(stored, declared));
}

void CheckValues(const Binding& binding, const std::string& label) {
  if (binding.runs() > kMostSamples) {
    throw InputError("{} has more than {} samples", label, kMostSamples);
  }
  const int64_t values = ElementCount(binding.shape);
  CheckSampleSize(values, label);
  if (values == 0) return;
  const int64_t rows = binding.array.shape()[0];
  const int64_t step = binding.rows_per_run * std::max<int64_t>(1, (1 << 16) / values);
  for (int64_t first = 0; first < rows; first += step) {
    CastChecked(binding.array.Rows(first, std::min(step, rows - first)), binding.input, label,
                first);
  }
}

// The array that says how many samples there are. A state's first size is not a batch, so of those
// with the most runs it is the one that takes the fewest rows.
const Binding& Leader(const std::vector<Binding>& bindings) {
  return *std::ranges::min_element(bindings, {}, [](const Binding& binding) {
    const bool batched = binding.rows_are_batch && binding.shape.size() > 1;
    return std::tuple(-binding.runs(), !batched, binding.rows_per_run);
  });
}

}  // namespace

Source OpenStack(const InputFile& file, FileKind kind, const std::vector<Port>& inputs) {
  const std::vector<ArrayFile> arrays = ArraysFor(inputs, file, kind);
  std::vector<Binding> bindings;
  bindings.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    bindings.push_back(Bind(inputs[i], arrays[i], file.label));
  }
  const Binding& leader = Leader(bindings);

  Source source;
  for (const Binding& binding : bindings) {
    const bool same_count = binding.rows_per_run == leader.rows_per_run
                                ? binding.array.shape()[0] == leader.array.shape()[0]
                                : binding.runs() == leader.runs();
    if (!same_count && !binding.once()) {
      throw InputError("{} has {} samples for '{}' but {} for '{}'", file.label,
                       binding.array.shape()[0], binding.input.name, leader.array.shape()[0],
                       leader.input.name);
    }
    if (!same_count && ElementCount(binding.shape) > 1) {
      source.origin.warnings.push_back(
          std::format("{} has one value of '{}', which is fed with every sample.", file.label,
                      binding.input.name));
    }
    CheckValues(binding, file.label);
  }
  // A lone vector is one sample, not a batch of numbers.
  if (leader.rows_are_batch && (leader.shape.size() > 1 || !leader.once())) {
    source.batch = static_cast<int>(leader.rows_per_run);
    source.origin.samples = leader.array.shape()[0];
  } else {
    source.batch = BatchOfWholeInputs(inputs);
    source.origin.samples = leader.runs() * source.batch;
  }
  source.read = [bindings](int run) {
    Tensors feed;
    for (const Binding& binding : bindings) feed[binding.input.name] = binding.Read(run);
    return feed;
  };
  return source;
}

}  // namespace quantplan
