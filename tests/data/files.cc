#include "tests/data/files.h"

#include <zip.h>

#include <numeric>

#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {

Folder::Folder(const std::map<std::string, std::string>& files) {
  std::filesystem::create_directory(whole().path);
  for (const auto& [name, bytes] : files) {
    std::filesystem::create_directories((*this)[name].path.parent_path());
    WriteFile((*this)[name].path, bytes);
  }
}

std::string Npy(const std::string& descr, const std::string& shape, std::string_view data,
                bool fortran, char version) {
  const std::string header = std::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n",
                                         descr, fortran ? "True" : "False", shape);
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return std::string("\x93NUMPY") + version + '\0' + length + header + std::string(data);
}

std::string Npz(const std::map<std::string, std::string>& members, int method) {
  const ScratchFolder folder;
  zip_t* zip = zip_open((folder / "npz").c_str(), ZIP_CREATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_source_t* source = zip_source_buffer(zip, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(zip, zip_file_add(zip, name.c_str(), source, 0), method, 0);
  }
  REQUIRE(zip_close(zip) == 0);
  return ReadFile(folder / "npz");
}

Port Input(const Shape& shape, Type type, const std::string& name) { return {name, type, shape}; }

Tensor Counting(const Shape& shape) {
  Tensor tensor(Type::kFloat, shape);
  std::iota(tensor.floats().begin(), tensor.floats().end(), 0.0F);
  return tensor;
}

std::vector<float> AllValues(const Samples& samples, const std::string& input) {
  std::vector<float> all;
  for (int i = 0; i < samples.size(); ++i) {
    for (const float value : ValuesOf(samples[i].at(input))) all.push_back(value);
  }
  return all;
}

}  // namespace quantplan
