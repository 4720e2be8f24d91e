// Dense float matrices on BLAS and LAPACK. Each call uses one thread; callers run them side by
// side.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quantplan {

// A row-major window on memory that something else owns.
struct MatrixView {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  bool transposed = false;  // Read by Multiply and AddGram.

  MatrixView() = default;
  MatrixView(const float* values, int64_t row_count, int64_t column_count)
      : data(const_cast<float*>(values)), rows(row_count), columns(column_count), stride(columns) {}

  [[nodiscard]] MatrixView Rows(int64_t first, int64_t count) const;
  [[nodiscard]] MatrixView Columns(int64_t first, int64_t count) const;
  [[nodiscard]] MatrixView T() const;
};

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> values;

  Matrix() = default;
  Matrix(int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns) {}

  float& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  float operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  std::span<float> Row(int64_t row) { return {&(*this)(row, 0), static_cast<size_t>(columns)}; }
  [[nodiscard]] std::span<const float> Row(int64_t row) const {
    return std::span(values).subspan(row * columns, columns);
  }
  [[nodiscard]] MatrixView View() const { return {values.data(), rows, columns}; }
};

// c = alpha * a * b + beta * c.
void Multiply(MatrixView a, MatrixView b, MatrixView c, float alpha = 1, float beta = 0);
// c += weight * a * a', in the lower triangle alone.
void AddGram(MatrixView a, Matrix& c, float weight = 1);
// Replaces the lower triangle of a by L, where a = L * L'. False unless a is positive definite.
[[nodiscard]] bool Cholesky(Matrix& a);
// Replaces b by b * inverse(L * L').
void SolveRight(const Matrix& lower, Matrix& b);

float Dot(std::span<const float> a, std::span<const float> b);
float Sum(std::span<const float> values);
float SumOfMagnitudes(std::span<const float> values);
float LargestMagnitude(std::span<const float> values);
// to += factor * from.
void AddTo(std::span<float> to, std::span<const float> from, float factor = 1);

}  // namespace quantplan
