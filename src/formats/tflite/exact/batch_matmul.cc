// BATCH_MATMUL. Both operands may be computed, so nothing is packed ahead.
#include <numeric>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

// Of a stack of matrices whose last axis is the one summed over, once they are transposed or not.
Shape SummedLast(Shape shape, bool transpose) {
  if (transpose) std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

// The operand in that form, less its zero point, and with a matrix for each one in the result.
Tensor Arranged(Tensor x, bool transpose, int32_t zero_point, Shape batch) {
  if (transpose) {
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    x = Permuted(x, SummedLast(order, true));
  }
  const Tensor steps(Type::kInt16, x.shape());
  WithCodeType(x, [&]<typename T>(T) {
    Map(x.As<T>().data(), x.size(), steps.As<int16_t>().data(),
        [zero_point](int32_t code) { return code - zero_point; });
  });
  batch.insert(batch.end(), x.shape().end() - 2, x.shape().end());
  return Broadcast(steps, batch);
}

template <typename Sum>
Sum Dot(const int16_t* a, const int16_t* b, int64_t depth) {
  std::make_unsigned_t<Sum> sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t k = 0; k < depth; ++k) sum += static_cast<Sum>(a[k] * b[k]);
  return static_cast<Sum>(sum);
}

}  // namespace

Step PrepareBatchMatMul(const Operation& operation) {
  if (operation.op.code != Op::BATCH_MATMUL || !operation.Bits()) return {};
  const auto options = operation.op.Get<schema::BatchMatMulT>();
  operation.RequireResultType(0);
  operation.Require(operation.Input(0).rank() >= 2 && operation.Input(1).rank() >= 2,
                    "its inputs must be matrices");
  const Shape a_shape = SummedLast(StoredShape(operation.Input(0)), options.transpose_a);
  const Shape b_shape = SummedLast(StoredShape(operation.Input(1)), !options.transpose_b);
  const std::optional<Shape> batch =
      BroadcastShape({a_shape.begin(), a_shape.end() - 2}, {b_shape.begin(), b_shape.end() - 2});
  const int64_t depth = a_shape.back();
  operation.Require(batch && b_shape.back() == depth, "the shapes of its inputs do not fit");
  const int64_t rows = a_shape[a_shape.size() - 2];
  const int64_t columns = b_shape[b_shape.size() - 2];
  Shape shape = *batch;
  shape.insert(shape.end(), {rows, columns});
  operation.RequireResultShape(shape);

  const Encoding first = operation.InputEncoding(0);
  const Encoding second = operation.InputEncoding(1);
  const Encoding to = operation.ResultEncoding();
  const Multiplier ratio = QuantizeMultiplier(double{first.scale} * second.scale / to.scale);
  const bool wide = operation.Bits() == 16;
  return operation.Binary([=](const Tensor& a, const Tensor& b, const Tensor& y) {
    const Tensor left = Arranged(a, options.transpose_a, first.zero_point, *batch);
    const Tensor right = Arranged(b, !options.transpose_b, second.zero_point, *batch);
    std::vector<int32_t> codes(columns);
    for (int64_t row = 0; row < ElementCount(*batch) * rows; ++row) {
      const int16_t* u = &left.As<int16_t>()[row * depth];
      const int16_t* v = &right.As<int16_t>()[row / rows * columns * depth];
      for (int32_t& code : codes) {
        code = to.Code(wide ? ratio.Times(Dot<int64_t>(u, v, depth))
                            : ratio.Times(Dot<int32_t>(u, v, depth)));
        v += depth;
      }
      StoreCodes(codes, y, row * columns);
    }
  });
}

}  // namespace quantplan::tflite::exact
