#pragma once

#include "src/data/file_kind.h"
#include "src/model/node.h"

namespace quantplan {

// The files of a folder that are samples, all of one kind.
struct SampleFiles {
  InputFile folder;
  FileKind kind = FileKind::kOther;
  Names names;   // Relative to the folder, in natural order: 2.png comes before 10.png.
  Ints classes;  // One a file, if all lie in class folders.
  int named_classes = 0;
  Names warnings;
  bool lone_file = false;  // The user named the one file, and the folder's label is that file's.

  [[nodiscard]] InputFile operator[](size_t index) const {
    return {
        folder.path / names[index],
        lone_file ? folder.label : (std::filesystem::path(folder.label) / names[index]).string()};
  }
};

// Looks into subfolders too, and passes over what is not a sample. Throws InputError if nothing is.
SampleFiles ListSamples(const InputFile& folder);

}  // namespace quantplan
