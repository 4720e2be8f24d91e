#include "src/base/matrix.h"

#include <cblas.h>
#include <f77blas.h>

#include <algorithm>

namespace quantplan {
namespace {

// Threads inside BLAS would compete with ours, and make sums depend on their number.
[[maybe_unused]] const bool kSingleThreaded = (openblas_set_num_threads(1), true);

CBLAS_TRANSPOSE Form(const MatrixView& view) { return view.transposed ? CblasTrans : CblasNoTrans; }

}  // namespace

MatrixView MatrixView::Rows(int64_t first, int64_t count) const {
  MatrixView view = *this;
  view.data += first * stride;
  view.rows = count;
  return view;
}

MatrixView MatrixView::Columns(int64_t first, int64_t count) const {
  MatrixView view = *this;
  view.data += first;
  view.columns = count;
  return view;
}

MatrixView MatrixView::T() const {
  MatrixView view = *this;
  view.transposed = !transposed;
  return view;
}

void Multiply(MatrixView a, MatrixView b, MatrixView c, float alpha, float beta) {
  const int64_t inner = a.transposed ? a.rows : a.columns;
  if (c.rows == 0 || c.columns == 0) return;
  // BLAS rejects a stride of 0, which an empty factor has, though it then only scales c.
  a.stride = std::max<int64_t>(a.stride, 1);
  b.stride = std::max<int64_t>(b.stride, 1);
  cblas_sgemm(CblasRowMajor, Form(a), Form(b), c.rows, c.columns, inner, alpha, a.data, a.stride,
              b.data, b.stride, beta, c.data, c.stride);
}

void AddGram(MatrixView a, Matrix& c, float weight) {
  const int64_t inner = a.transposed ? a.rows : a.columns;
  if (inner == 0) return;
  cblas_ssyrk(CblasRowMajor, CblasLower, Form(a), c.rows, inner, weight, a.data, a.stride, 1,
              c.values.data(), c.columns);
}

bool Cholesky(Matrix& a) {
  char upper = 'U';  // LAPACK is column-major, so its upper triangle is our lower one.
  auto size = static_cast<blasint>(a.rows);
  blasint failed_column = 0;
  BLASFUNC(spotrf)(&upper, &size, a.values.data(), &size, &failed_column);
  return failed_column == 0;
}

void SolveRight(const Matrix& lower, Matrix& b) {
  for (const CBLAS_TRANSPOSE form : {CblasTrans, CblasNoTrans}) {
    cblas_strsm(CblasRowMajor, CblasRight, CblasLower, form, CblasNonUnit, b.rows, b.columns, 1,
                lower.values.data(), lower.columns, b.values.data(), b.columns);
  }
}

float Dot(std::span<const float> a, std::span<const float> b) {
  return cblas_sdot(static_cast<blasint>(a.size()), a.data(), 1, b.data(), 1);
}

// Not cblas_ssum: OpenBLAS's AVX-512 kernel takes the magnitudes of the elements at either end.
float Sum(std::span<const float> values) {
  const float* data = values.data();
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < values.size(); ++i) sum += data[i];
  return sum;
}

float SumOfMagnitudes(std::span<const float> values) {
  return cblas_sasum(static_cast<blasint>(values.size()), values.data(), 1);
}

float LargestMagnitude(std::span<const float> values) {
  return cblas_samax(static_cast<blasint>(values.size()), values.data(), 1);
}

void AddTo(std::span<float> to, std::span<const float> from, float factor) {
  cblas_saxpy(static_cast<blasint>(to.size()), factor, from.data(), 1, to.data(), 1);
}

}  // namespace quantplan
