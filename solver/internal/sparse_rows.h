#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace gp::internal {

using Vector = std::vector<double>;

inline double Dot(const Vector& a, const Vector& b) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

inline double LargestMagnitude(const Vector& v) {
  double largest = 0;
#pragma omp simd reduction(max : largest)
  for (std::size_t i = 0; i < v.size(); ++i) largest = std::max(largest, std::abs(v[i]));
  return largest;
}

// to += factor * from
inline void AddScaled(double factor, const Vector& from, Vector& to) {
#pragma omp simd
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * from[i];
}

// A matrix in compressed rows.
struct SparseRows {
  std::vector<int> start = {0};
  std::vector<int> column;
  Vector value;

  [[nodiscard]] int rows() const { return static_cast<int>(start.size()) - 1; }
  [[nodiscard]] int Length(int row) const { return start[row + 1] - start[row]; }

  void Add(int at, double entry) {
    column.push_back(at);
    value.push_back(entry);
  }
  void EndRow() { start.push_back(static_cast<int>(column.size())); }

  [[nodiscard]] double RowDot(int row, const Vector& x) const {
    double sum = 0;
    for (int p = start[row]; p < start[row + 1]; ++p) sum += value[p] * x[column[p]];
    return sum;
  }

  // to += factor * row
  void AddRow(int row, double factor, Vector& to) const {
    for (int p = start[row]; p < start[row + 1]; ++p) to[column[p]] += factor * value[p];
  }

  // to += factor * transpose * weights
  void AddRows(double factor, const Vector& weights, Vector& to) const {
    for (int row = 0; row < rows(); ++row) AddRow(row, factor * weights[row], to);
  }

  // `source`, if given, receives the place in this matrix of each entry of the result.
  [[nodiscard]] SparseRows Transposed(int columns, std::vector<int>* source = nullptr) const {
    SparseRows result{std::vector<int>(columns + 1), column, value};
    for (const int j : column) ++result.start[j + 1];
    for (int j = 0; j < columns; ++j) result.start[j + 1] += result.start[j];
    if (source) source->resize(column.size());
    std::vector<int> next = result.start;
    for (int row = 0; row < rows(); ++row) {
      for (int p = start[row]; p < start[row + 1]; ++p) {
        const int q = next[column[p]]++;
        result.column[q] = row;
        result.value[q] = value[p];
        if (source) (*source)[q] = p;
      }
    }
    return result;
  }
};

}  // namespace gp::internal
