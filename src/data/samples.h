#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "src/model/model.h"

namespace quantplan {

// A file given by the user, and what messages call it.
struct InputFile {
  std::filesystem::path path;
  std::string label = path.string();

  [[nodiscard]] bool given() const { return !path.empty(); }
};

// Inputs for a model, read on demand. Each element feeds one run: a sample, or as many as the
// model's fixed batch takes. Safe to read from several threads.
class Samples {
 public:
  Samples() = default;
  Samples(int count, std::function<Tensors(int)> read);

  // Matches the file's arrays to the inputs, and checks their shapes and every value.
  static Samples Open(const InputFile& file, const std::vector<Port>& inputs);
  // Standard normal values, zeros for integers, and 1 for each size that is not fixed.
  static Samples Synthetic(const std::vector<Port>& inputs, int count, unsigned seed);

  [[nodiscard]] int size() const { return static_cast<int>(order_.size()); }
  [[nodiscard]] bool empty() const { return order_.empty(); }
  Tensors operator[](int index) const { return read_(order_[index]); }

  // How many samples each element holds, and where it stands in the file, in elements.
  [[nodiscard]] int batch() const { return batch_; }
  [[nodiscard]] int Position(int index) const { return order_[index]; }

  [[nodiscard]] Samples Shuffled(unsigned seed) const;
  // At most `count`, from `first` on.
  [[nodiscard]] Samples Slice(int first, int count) const;
  [[nodiscard]] Samples First(int count) const { return Slice(0, count); }

 private:
  std::function<Tensors(int)> read_;
  std::vector<int> order_;
  int batch_ = 1;
};

// One class number a sample, from an array of whole numbers or of one-hot rows.
std::vector<int64_t> ReadLabels(const InputFile& file);

}  // namespace quantplan
