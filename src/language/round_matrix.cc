#include "src/language/round_matrix.h"

#include <algorithm>

#include "src/language/weight_statistics.h"
#include "src/quantize/coupled_rows.h"

namespace quantplan {
namespace {

constexpr int64_t kIndependentRowsPerTask = 128;

std::string CurvatureEntry(const std::string& weight) { return weight + ".curvature"; }
std::string RoundedEntry(const std::string& weight, const NumberFormat& format) {
  return weight + "." + format.name;
}

// A factor is stored as its order, and then each row of its lower triangle.
void ForEachPiece(Curvature& factor, const auto& use) {
  use(std::span(factor.order));
  for (int64_t row = 0; row < factor.lower.rows; ++row) use(factor.lower.Row(row).first(row + 1));
}

MatrixCurvature ReadCurvature(const std::string& weight, const gguf::StoredTensor& source,
                              const TensorStore& store) {
  MatrixCurvature curvature;
  store.Map(CurvatureEntry(weight)).Read([&](std::string_view bytes) {
    const auto read = [&](int64_t size) {
      Curvature factor{std::vector<int>(size), Matrix(size, size)};
      ForEachPiece(factor, [&](auto piece) {
        bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(piece.data()), piece.size_bytes()));
      });
      return factor;
    };
    curvature.inputs = read(source.columns());
    for (int64_t first = 0; !bytes.empty(); first += kCoupledRows)
      curvature.channels.push_back(read(std::min(kCoupledRows, source.rows() - first)));
  });
  return curvature;
}

}  // namespace

RoundedBlocks RoundRows(const Matrix& weights, const NumberFormat& format, const Curvature& inputs,
                        const Curvature& channels) {
  if (channels.order.empty()) return RoundToBlocks(weights, format, inputs);
  const int64_t row_bytes = format.Bytes(weights.columns);
  RoundedBlocks all{std::vector<uint8_t>(weights.rows * row_bytes),
                    Matrix(weights.rows, weights.columns)};
  RoundCoupled(weights, channels, [&](const Matrix& targets, std::span<const int> rows) {
    RoundedBlocks some = RoundToBlocks(targets, format, inputs);
    for (int64_t i = 0; i < targets.rows; ++i) {
      std::copy_n(&some.bytes[i * row_bytes], row_bytes, &all.bytes[rows[i] * row_bytes]);
      std::ranges::copy(some.values.Row(i), all.values.Row(rows[i]).begin());
    }
    return std::move(some.values);
  });
  return all;
}

void StoreCurvature(const std::string& weight, MatrixCurvature curvature,
                    const TensorStore& store) {
  std::vector<std::span<const std::byte>> pieces;
  const auto add = [&](auto piece) { pieces.push_back(std::as_bytes(piece)); };
  ForEachPiece(curvature.inputs, add);
  for (Curvature& group : curvature.channels) ForEachPiece(group, add);
  store.Write(CurvatureEntry(weight), pieces);
}

bool IsRounded(const std::string& weight, const NumberFormat& format, const TensorStore& store) {
  return store.Has(RoundedEntry(weight, format));
}

gguf::StoredTensor RoundMatrix(const std::string& weight, const gguf::StoredTensor& source,
                               const NumberFormat& format, const TensorStore& store,
                               const Workers& workers) {
  const std::string entry = RoundedEntry(weight, format);
  if (!store.Has(entry)) {
    const MatrixCurvature curvature = ReadCurvature(weight, source, store);
    const bool is_coupled = !curvature.channels.empty();
    const int64_t rows = is_coupled ? kCoupledRows : kIndependentRowsPerTask;
    const Curvature independent;
    std::vector<uint8_t> bytes(format.Bytes(ElementCount(source.shape)));
    const auto tasks = static_cast<int>((source.rows() - 1) / rows + 1);
    workers.For("Rounding " + weight, tasks, [&](int task) {
      const RoundedBlocks rounded =
          RoundRows(source.Rows(task * rows, rows), format, curvature.inputs,
                    is_coupled ? curvature.channels[task] : independent);
      std::ranges::copy(rounded.bytes, &bytes[format.Bytes(task * rows * source.columns())]);
    });
    store.WriteValues(entry, bytes);
  }
  return {GgmlTypeOf(format), source.shape, store.Map(entry)};
}

}  // namespace quantplan
