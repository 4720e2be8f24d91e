#include "src/data/samples.h"

#include <zip.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/data/npy.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// A .npy file as NumPy's format specification lays it out.
std::string Npy(const std::string& descr, const std::string& shape, std::string_view data,
                bool fortran = false, char version = 1) {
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

Port Input(const Shape& shape, Type type = Type::kFloat, const std::string& name = "x") {
  return {name, type, shape};
}

// An open file stays readable after its folder is gone.
Samples Open(const std::string& bytes, const std::vector<Port>& inputs) {
  const ScratchFolder folder;
  WriteFile(folder / "upload", bytes);
  return Samples::Open({folder / "upload", "the data"}, inputs);
}

std::vector<int64_t> Labels(const Tensor& array) {
  const ScratchFolder folder;
  WriteFile(folder / "labels", WriteNpy(array));
  return ReadLabels({folder / "labels"});
}

Tensor Counting(const Shape& shape) {
  Tensor tensor(Type::kFloat, shape);
  std::iota(tensor.floats().begin(), tensor.floats().end(), 0.0F);
  return tensor;
}

std::vector<float> AllValues(const Samples& samples, const std::string& input = "x") {
  std::vector<float> all;
  for (int i = 0; i < samples.size(); ++i) {
    for (const float value : ValuesOf(samples[i].at(input))) all.push_back(value);
  }
  return all;
}

// The elements of an array of three axes, as a file holds them.
std::string Stored(const Tensor& array, bool fortran, bool big_endian) {
  const Shape& n = array.shape();
  const int width = BitsOf(array.type()) / 8;
  std::string data(array.byte_size(), '\0');
  for (int64_t at = 0; at < array.size(); ++at) {
    const int64_t i = at / (n[1] * n[2]), j = at / n[2] % n[1], k = at % n[2];
    std::string element(array.bytes().substr(at * width, width));
    if (big_endian) std::ranges::reverse(element);
    data.replace((fortran ? i + n[0] * (j + n[1] * k) : at) * width, width, element);
  }
  return data;
}

TEST_CASE("arrays of every dtype, byte order, axis order and container are read alike") {
  const std::map<std::string, Type> dtypes = {
      {"f2", Type::kFloat16}, {"f4", Type::kFloat},  {"f8", Type::kDouble}, {"b1", Type::kBool},
      {"i1", Type::kInt8},    {"i2", Type::kInt16},  {"i4", Type::kInt32},  {"i8", Type::kInt64},
      {"u1", Type::kUint8},   {"u2", Type::kUint16}, {"u4", Type::kUint32}, {"u8", Type::kUint64}};
  for (const auto& [code, type] : dtypes) {
    const Tensor values = Counting({4, 2, 3});
    for (float& value : values.floats()) {
      value = code[0] == 'b'   ? std::fmod(value, 5.0F) < 2
              : code[0] == 'u' ? value * 11
              : code[0] == 'i' ? value * 11 - 128
                               : value / 4 - 3;
    }
    for (const std::string order : {"<", ">"}) {
      for (const bool fortran : {false, true}) {
        CAPTURE(order + code);
        CAPTURE(fortran);
        const std::string data = Stored(values.Cast(type), fortran, order == ">");
        const std::string npy = Npy(order + code, "(4, 2, 3)", data, fortran);
        for (const std::string& file :
             {npy, Npy(order + code, "(4, 2, 3)", data, fortran, 2),
              Npz({{"arr_0.npy", npy}}, ZIP_CM_STORE), Npz({{"x.npy", npy}}, ZIP_CM_DEFLATE)}) {
          const Samples samples = Open(file, {Input({-1, 2, 3})});
          CHECK(samples[0].at("x").type() == Type::kFloat);
          CHECK(AllValues(samples) == ValuesOf(values));
        }
      }
    }
  }
}

TEST_CASE("rows are grouped into the batches that the input takes") {
  const std::string file = WriteNpy(Counting({7, 2}));
  const Samples batched = Open(file, {Input({3, 2})});
  CHECK(batched.size() == 2);
  CHECK(batched.batch() == 3);
  CHECK(LargestDifference(batched[1].at("x"), FloatTensor({3, 2}, {6, 7, 8, 9, 10, 11})) == 0);
  CHECK(Open(file, {Input({-1, 2})})[6].at("x").shape() == Shape{1, 2});
  CHECK(Open(file, {Input({2})})[6].at("x").shape() == Shape{2});
  CHECK_REJECTS(Open(file, {Input({8, 2})}), "has 7 samples, but the input 'x' takes 8 at a time");
}

TEST_CASE("the arrays of a .npz go to the inputs of their names, in the inputs' types") {
  const std::vector<Port> inputs = {Input({1, 2}), Input({}, Type::kInt64, "rate")};
  const Samples samples =
      Open(WriteNpz({{"x", Counting({3, 2})}, {"rate", Counting({3})}}), inputs);
  CHECK(samples[2].at("rate").type() == Type::kInt64);
  CHECK(samples[2].at("rate").rank() == 0);
  CHECK(AllValues(samples, "rate") == std::vector<float>{0, 1, 2});

  CHECK_REJECTS(Open(WriteNpz({{"x", Counting({3, 2})}}), inputs), "no array named 'rate'");
  CHECK_REJECTS(Open(WriteNpz({{"x", Counting({3, 2})}, {"rate", Counting({4})}}), inputs),
                "3 samples for 'x' but 4 for 'rate'");
}

TEST_CASE("a wrong shape is reported with the one expected, and a wrong layout with its cure") {
  const std::string nhwc = WriteNpy(Counting({2, 5, 4, 3}));
  const std::string nchw = WriteNpy(Counting({2, 3, 5, 4}));
  CHECK_REJECTS(Open(nhwc, {Input({-1, 60})}),
                "the data has shape [2, 5, 4, 3], but the input 'x' expects [?, 60]");
  CHECK_REJECTS(Open(nhwc, {Input({-1, 3, 5, 4})}), "takes NCHW: use transpose(0, 3, 1, 2)");
  CHECK_REJECTS(Open(nchw, {Input({1, 5, 4, 3})}), "takes NHWC: use transpose(0, 2, 3, 1)");
}

TEST_CASE("a value that the input cannot hold is reported with its sample") {
  const auto with = [](float value, Type type) {
    const Tensor array = Counting({4, 3});
    array.floats()[10] = value;
    return Open(WriteNpy(array), {Input({2, 3}, type)});
  };
  CHECK_REJECTS(with(NAN, Type::kFloat), "NaN in sample 3");
  CHECK_REJECTS(with(NAN, Type::kInt64), "NaN in sample 3");
  CHECK_REJECTS(with(-INFINITY, Type::kFloat), "infinity in sample 3");
  CHECK_REJECTS(with(70000, Type::kFloat16), "70000 in sample 3, which the float16 input");
  CHECK_REJECTS(with(256, Type::kUint8), "256 in sample 3, which the uint8 input");
  CHECK_REJECTS(with(0.5, Type::kInt32), "0.5 in sample 3, which the int32 input");
}

TEST_CASE("an array file cut short at any byte after its magic is reported as truncated") {
  const std::string npy = WriteNpy(Counting({2, 3}));
  for (const std::string& whole : {npy, Npz({{"x.npy", npy}}, ZIP_CM_DEFLATE)}) {
    for (size_t size = 6; size < whole.size(); ++size) {
      CAPTURE(size);
      CHECK_REJECTS(Open(whole.substr(0, size), {Input({-1, 3})}), "the data is truncated");
    }
  }
}

TEST_CASE("what is not an array of real numbers is rejected with the cause") {
  const auto open = [](const std::string& bytes) { return Open(bytes, {Input({-1, 2})}); };
  const std::string zeros(64, '\0');
  CHECK_REJECTS(open(Npy("|O", "(1, 2)", zeros)), "pickled objects");
  CHECK_REJECTS(open(Npy("<c8", "(1, 2)", zeros)), "its dtype is '<c8'");
  CHECK_REJECTS(open(Npy("<f4", "(0, 2)", "")), "is empty");
  CHECK_REJECTS(open(Npy("<f4", "(-1, 2)", zeros)), "no valid shape");
  CHECK_REJECTS(open(Npy("<f4", "(4611686018427387904, 4)", zeros)), "truncated");
  CHECK_REJECTS(open("\x80\x04 a pickle"), "not a .npy or .npz file");
  CHECK_REJECTS(open(""), "not a .npy or .npz file");
  CHECK_REJECTS(open(Npz({{"data.pkl", zeros}}, ZIP_CM_STORE)), "no .npy array");

  std::string flipped = Npz({{"x.npy", Npy("<f4", "(8, 2)", zeros)}}, ZIP_CM_STORE);
  flipped[flipped.find(zeros) + 5] = 1;
  CHECK_REJECTS(open(flipped), "damaged");
}

TEST_CASE("shuffled samples are the same samples, and know where they stood") {
  const Samples samples = Open(WriteNpy(Counting({20, 1})), {Input({-1, 1})});
  const Samples shuffled = samples.Shuffled(3);
  CHECK(AllValues(shuffled) != AllValues(samples));
  CHECK(AllValues(shuffled) == AllValues(samples.Shuffled(3)));
  CHECK(std::ranges::is_permutation(AllValues(shuffled), AllValues(samples)));

  const Samples tail = shuffled.Slice(15, 100);
  REQUIRE(tail.size() == 5);
  CHECK(tail.Position(2) == shuffled.Position(17));
  CHECK(AllValues(tail)[2] == tail.Position(2));
}

TEST_CASE("synthetic samples fit the inputs and repeat with the seed") {
  const std::vector<Port> inputs = {Input({-1, 4}), Input({1, 2}, Type::kInt64, "tokens")};
  const Samples samples = Samples::Synthetic(inputs, 2, 5);
  CHECK(samples[0].at("x").shape() == Shape{1, 4});
  CHECK(samples[0].at("tokens").ToInt64s() == Ints{0, 0});
  CHECK(LargestDifference(samples[0].at("x"), samples[1].at("x")) > 0);
  CHECK(AllValues(samples) == AllValues(Samples::Synthetic(inputs, 2, 5)));
  CHECK(AllValues(samples) != AllValues(Samples::Synthetic(inputs, 2, 6)));
}

TEST_CASE("labels are class numbers or one-hot rows") {
  CHECK(Labels(Tensor::Int64s({2, 0})) == Ints{2, 0});
  CHECK(Labels(FloatTensor({2, 3}, {0, 0, 1, 1, 0, 0})) == Ints{2, 0});
  CHECK_REJECTS(Labels(Tensor::Int64s({2, -1})), "the label -1 for sample 1");
  CHECK_REJECTS(Labels(FloatTensor({1}, {0.5})), "the label 0.5 for sample 0");
}

}  // namespace
}  // namespace quantplan
