// Data files for tests, written without the readers' help.
#pragma once

#include "src/base/files.h"
#include "src/data/samples.h"

namespace quantplan {

// A temporary folder with these files, which messages call "data".
class Folder {
 public:
  explicit Folder(const std::map<std::string, std::string>& files);

  [[nodiscard]] InputFile whole() const { return {scratch_ / "data", "data"}; }
  InputFile operator[](const std::string& name) const { return {whole().path / name, name}; }

 private:
  ScratchFolder scratch_;
};

// A .npy file as NumPy's format specification lays it out.
std::string Npy(const std::string& descr, const std::string& shape, std::string_view data,
                bool fortran = false, char version = 1);
std::string Npz(const std::map<std::string, std::string>& members, int method);

Port Input(const Shape& shape, Type type = Type::kFloat, const std::string& name = "x");
// 0, 1, 2 and so on.
Tensor Counting(const Shape& shape);
std::vector<float> AllValues(const Samples& samples, const std::string& input = "x");

}  // namespace quantplan
