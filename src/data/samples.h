#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "src/data/input_file.h"
#include "src/data/options.h"
#include "src/model/model.h"

namespace quantplan {

// Inputs for a model, read on demand. Each element feeds one run: a sample, or as many as the
// model's fixed batch takes. Elements may differ in shape. Safe to read from several threads.
class Samples {
 public:
  // What is known of the data as a whole. Shuffling and slicing leave it as it is.
  struct Origin {
    std::string label;
    int64_t samples = 0;  // With those left over by a fixed batch.
    Names files;          // Within the folder, one a sample. Empty unless each has its own file.
    std::vector<int64_t> folder_labels;
    // How many class folders there are, if their order and not their names numbers the classes.
    int named_classes = 0;
    Names warnings;
    std::vector<int64_t> values;  // In each element. Empty if they are all of one size.
    bool images = false;
  };

  Samples() = default;
  Samples(int count, std::function<Tensors(int)> read);

  // Matches a file or a folder to the inputs, and checks every shape and value. Throws InputError,
  // as does reading an image that is damaged past its header. A decoder's past that the data leaves
  // out is empty.
  static Samples Open(const InputFile& file, const std::vector<Port>& inputs,
                      const DataOptions& options = {});
  // Standard normal values, zeros for integers, an empty past, and 1 for any other open size.
  static Samples Synthetic(const std::vector<Port>& inputs, int count, unsigned seed);

  [[nodiscard]] int size() const { return static_cast<int>(order_.size()); }
  [[nodiscard]] bool empty() const { return order_.empty(); }
  Tensors operator[](int index) const { return read_(order_[index]); }

  // How many samples each element holds, and where it stands in the file, in elements.
  [[nodiscard]] int batch() const { return batch_; }
  [[nodiscard]] int Position(int index) const { return order_[index]; }
  // The index of the first element with the most input values. Reads nothing.
  [[nodiscard]] int Largest() const;

  [[nodiscard]] const Origin& origin() const { return *origin_; }
  [[nodiscard]] const Names& warnings() const { return origin_->warnings; }
  // As ReadLabels gives them. Empty unless the samples lie in class folders.
  [[nodiscard]] const std::vector<int64_t>& folder_labels() const { return origin_->folder_labels; }

  [[nodiscard]] Samples Transformed(std::function<Tensors(Tensors)> change) const;
  [[nodiscard]] Samples Shuffled(unsigned seed) const;
  // The elements at these positions in the file.
  [[nodiscard]] Samples At(std::vector<int> positions) const;
  // At most `count`, from `first` on.
  [[nodiscard]] Samples Slice(int first, int count) const;
  [[nodiscard]] Samples First(int count) const { return Slice(0, count); }

 private:
  std::function<Tensors(int)> read_;
  std::vector<int> order_;
  int batch_ = 1;
  std::shared_ptr<const Origin> origin_ = std::make_shared<Origin>();
};

// One class number for each sample of the data that `of` was opened from, in the data's order:
// those of element i start at Position(i) * batch(). Reads an array, text, CSV or class folders,
// and throws InputError unless every sample has a label.
std::vector<int64_t> ReadLabels(const InputFile& labels, const Samples& of);

// Identifies the contents of a file, as HashFile does, or the names and contents of the samples in
// a folder.
std::string HashData(const InputFile& data);

}  // namespace quantplan
