// Matrices by plain loops, as a check on the fast kernels.
#pragma once

#include "src/base/matrix.h"
#include "tests/support/models.h"

namespace quantplan {

inline Matrix RandomMatrix(int64_t rows, int64_t columns, unsigned seed) {
  Matrix matrix(rows, columns);
  matrix.values = ValuesOf(RandomTensor({rows, columns}, seed));
  return matrix;
}

inline Matrix PlainProduct(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.columns);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < b.columns; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
      product(i, j) = static_cast<float>(sum);
    }
  }
  return product;
}

inline double LargestDifference(const Matrix& a, const Matrix& b) {
  return LargestDifference(FloatTensor({a.rows, a.columns}, a.values),
                           FloatTensor({b.rows, b.columns}, b.values));
}

inline Matrix Transposed(const Matrix& matrix) {
  Matrix result(matrix.columns, matrix.rows);
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.columns; ++j) result(j, i) = matrix(i, j);
  }
  return result;
}

}  // namespace quantplan
