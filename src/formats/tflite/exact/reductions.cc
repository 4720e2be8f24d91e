// MEAN and SUM. Floats are summed here too, since their rounding depends on the order.
#include <bit>
#include <numeric>

#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

// Adds up a tensor in the order of its elements, a row of its last axis at a time.
class Reduction {
 public:
  explicit Reduction(const Operation& operation) {
    const Shape shape = StoredShape(operation.Input(0));
    const int64_t rank = std::ssize(shape);
    Shape kept = shape;
    for (const int64_t axis : operation.Constant(1).ToInt64s()) {
      operation.Require(axis >= -rank && axis < rank, "an axis is out of range");
      kept[(axis + rank) % rank] = 1;
    }
    outputs_ = ElementCount(StoredShape(operation.Result()));
    operation.Require(ElementCount(kept) == outputs_ && ElementCount(shape) > 0,
                      "its result does not fit its axes");
    terms_ = ElementCount(shape) / outputs_;
    length_ = shape.back();
    sums_rows_ = kept.back() == 1;

    const Tensor firsts(Type::kInt32, {kept.begin(), kept.end() - 1});
    for (int32_t next = 0; int32_t& first : firsts.As<int32_t>()) {
      first = next;
      next += static_cast<int32_t>(kept.back());
    }
    targets_ = Broadcast(firsts, {shape.begin(), shape.end() - 1});
  }

  // The number of elements in each sum.
  [[nodiscard]] int64_t terms() const { return terms_; }

  template <typename Sum, typename T>
  [[nodiscard]] std::vector<Sum> Sums(const T* row) const {
    std::vector<Sum> sums(outputs_);
    const int64_t length = length_;
    for (const int32_t target : targets_.As<int32_t>()) {
      Sum* to = &sums[target];
      if (sums_rows_) {
        *to = std::accumulate(row, row + length, *to);
      } else {
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) to[i] += row[i];
      }
      row += length;
    }
    return sums;
  }

 private:
  int64_t outputs_;
  int64_t terms_;
  int64_t length_;
  bool sums_rows_;
  Tensor targets_;  // For each row, the first sum that it adds to.
};

// A mean's division is folded into the multiplier, and truncates it. The multiplier is first
// doubled as often as the division will halve it, so that it loses one bit at most.
Multiplier DividedBy(Multiplier ratio, int64_t terms) {
  const int halvings = std::bit_width(static_cast<uint64_t>(terms)) - 1;
  const int doublings = std::min(halvings, 31 + ratio.shift);
  return {static_cast<int32_t>((int64_t{ratio.multiplier} << doublings) / terms),
          ratio.shift - doublings};
}

}  // namespace

Step PrepareReduction(const Operation& operation) {
  const bool mean = operation.op.code == Op::MEAN;
  if (!mean && operation.op.code != Op::SUM) return {};
  if (!operation.Bits() && !operation.Result().is_float()) return {};
  if (operation.Constant(1).type() != Type::kInt32 || operation.Input(0).rank() == 0) return {};
  operation.RequireResultType(0);
  const Reduction reduction(operation);

  if (operation.Result().is_float()) {
    const auto divisor = static_cast<float>(mean ? reduction.terms() : 1);
    return operation.Unary([=](const Tensor& x, const Tensor& y) {
      std::ranges::transform(reduction.Sums<float>(x.floats().data()), y.floats().begin(),
                             [divisor](float sum) { return sum / divisor; });
    });
  }

  const Encoding from = operation.InputEncoding();
  const Encoding to = operation.ResultEncoding();
  Multiplier ratio = QuantizeMultiplier(double{from.scale} / to.scale);
  if (mean) ratio = DividedBy(ratio, reduction.terms());
  const int64_t sum_of_zeros = from.zero_point * reduction.terms();
  return operation.Unary([=](const Tensor& x, const Tensor& y) {
    WithCodeType(x, [&]<typename T>(T) {
      const auto rescale = [&](uint32_t sum) {
        return static_cast<T>(to.Code(ratio.Times(static_cast<int32_t>(sum - sum_of_zeros))));
      };
      std::ranges::transform(reduction.Sums<uint32_t>(x.As<T>().data()), y.As<T>().begin(),
                             rescale);
    });
  });
}

}  // namespace quantplan::tflite::exact
