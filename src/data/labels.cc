#include <algorithm>

#include "src/data/folder.h"
#include "src/data/label_table.h"
#include "src/data/limits.h"
#include "src/data/npy.h"
#include "src/data/words.h"

namespace quantplan {
namespace {

// So that one .npz can hold both the samples and their labels.
ArrayFile OpenLabelArray(const InputFile& file) {
  const auto choose = [&](const Names& keys) {
    Names chosen = keys;
    std::erase_if(chosen, [&](const std::string& key) {
      return keys.size() > 1 && key != "labels" && key != "label" && key != "y";
    });
    if (chosen.size() != 1) {
      throw InputError("{} has several arrays: give the labels alone, or under the key 'labels'",
                       file.label);
    }
    return chosen;
  };
  return ArrayFile::Open(file.path, file.label, choose).begin()->second;
}

// An array with as many values as there are samples holds class numbers, whatever its shape.
Ints LabelsOfArray(const InputFile& file, int64_t samples) {
  const ArrayFile array = OpenLabelArray(file);
  const int64_t rows = array.shape()[0];
  const int64_t size = ElementCount(array.shape());
  if (rows > kMostSamples) throw InputError("{} has more than {} labels", file.label, kMostSamples);
  CheckSampleSize(size / rows, file.label);
  Ints labels;
  for (int64_t i = 0; i < rows; ++i) {
    const Tensor row = array.Rows(i, 1).Cast(Type::kDouble);
    if (size != rows && size != samples) {
      const std::optional<int64_t> hot = HotClass(row.As<double>());
      if (!hot) {
        throw InputError("{} has shape {}, but its row {} is not one-hot: give one class a sample",
                         file.label, ShapeText(array.shape()), i);
      }
      labels.push_back(*hot);
      continue;
    }
    for (const double label : row.As<double>()) {
      if (!IsCount(label)) {
        throw InputError("{} has the label {} for sample {}: labels count from 0", file.label,
                         label, labels.size());
      }
      labels.push_back(static_cast<int64_t>(label));
    }
  }
  return labels;
}

Ints LabelsOfFolders(const InputFile& folder, const Samples::Origin& data) {
  const SampleFiles files = ListSamples(folder);
  if (files.classes.empty()) {
    throw InputError("{} has no class folders: each sample must lie in one of two or more",
                     folder.label);
  }
  if (files.names == data.files) return files.classes;
  if (data.files.empty()) {
    throw InputError("the class folders of {} label files, and {} is not a folder of one a sample",
                     folder.label, data.label);
  }
  std::vector<TableRow> rows = {{0, {"file", "label"}}};
  for (int i = 0; i < std::ssize(files.names); ++i) {
    rows.push_back({i + 1, {files.names[i], std::to_string(files.classes[i])}});
  }
  return LabelsOfTable(std::move(rows), data, folder.label).labels;
}

std::optional<int64_t> LastNumberIn(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  name = name.substr(0, name.find_last_of(kDigits) + 1);
  return ParseCount(name.substr(name.find_last_not_of(kDigits) + 1));
}

// A list made with sorted() has 10.png before 2.png. Only a complete numbering settles the order.
void RequireOneOrder(const Samples::Origin& data, const std::string& label) {
  const auto disorder = std::ranges::is_sorted_until(data.files);
  const auto gap = std::ranges::adjacent_find(data.files, [](const auto& a, const auto& b) {
    return LastNumberIn(a).value_or(-2) + 1 != LastNumberIn(b);
  });
  if (disorder == data.files.end() || gap == data.files.end()) return;
  throw InputError(
      "{} gives no file names, and {} could come before or after {}: put each file's name beside "
      "its label",
      label, *(disorder - 1), *disorder);
}

}  // namespace

Ints ReadLabels(const InputFile& labels, const Samples& of) {
  const Samples::Origin& data = of.origin();
  if (std::error_code ignored; std::filesystem::is_directory(labels.path, ignored)) {
    return LabelsOfFolders(labels, data);
  }
  const TableLabels read =
      KindOf(labels) == FileKind::kArray
          ? TableLabels{LabelsOfArray(labels, data.samples)}
          : LabelsOfTable(ParseTable(ReadAtMost(labels, kLargestLabelText), labels.label), data,
                          labels.label);
  if (std::ssize(read.labels) != data.samples) {
    throw InputError("{} has {} labels, but {} has {} samples", labels.label, read.labels.size(),
                     data.label, data.samples);
  }
  if (!read.by_name) RequireOneOrder(data, labels.label);
  return read.labels;
}

}  // namespace quantplan
