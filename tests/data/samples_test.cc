#include "src/data/samples.h"

#include <malloc.h>
#include <zip.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "src/base/text.h"
#include "src/data/npy.h"
#include "tests/data/files.h"
#include "tests/data/fuzz_data.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// An open file stays readable after its folder is gone.
Samples Open(const std::string& bytes, const std::vector<Port>& inputs) {
  const ScratchFolder folder;
  WriteFile(folder / "upload", bytes);
  return Samples::Open({folder / "upload", "the data"}, inputs);
}

// The elements of an array of three axes, as a file holds them.
std::string StoredBytes(const Tensor& array, bool fortran, bool big_endian) {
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
        const std::string data = StoredBytes(values.Cast(type), fortran, order == ">");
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
  CHECK_REJECTS(open("\x80\x04 a pickle"), "pickled objects, which could run code");
  CHECK_REJECTS(open(""), "not a .npy or .npz file");
  CHECK_REJECTS(open(Npz({{"data.pkl", zeros}}, ZIP_CM_STORE)),
                "no .npy array in it: it holds pick");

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

TEST_CASE("a fixed batch reports the samples that it leaves over") {
  const std::string file = WriteNpy(Counting({7, 2}));
  CHECK(Open(file, {Input({3, 2})}).warnings() ==
        Names{"the model takes 3 samples at a time, which leaves out the last 1 of the 7 in the "
              "data."});
  CHECK(Open(file, {Input({7, 2})}).warnings().empty());
  CHECK(Open(WriteNpy(Counting({7})), {Input({3})}).warnings().size() == 1);
}

TEST_CASE("the fixed batch is the same for synthetic, listed and stacked samples") {
  const std::vector<Port> images = {Input({4, 1, 2, 2})};
  CHECK(Samples::Synthetic(images, 1, 0).batch() == 4);
  CHECK(Open(WriteNpy(Counting({8, 1, 2, 2})), images).batch() == 4);
  CHECK(Open(WriteNpy(Counting({2, 4, 1, 2, 2})), images).batch() == 4);

  const Port state = Input({2, -1, 8}, Type::kFloat, "state");
  CHECK(Samples::Synthetic({state, Input({-1, 5})}, 1, 0).batch() == 1);
  CHECK(Samples::Synthetic({Input({4, 5}), state}, 1, 0).batch() == 1);
  CHECK(Samples::Synthetic({Input({3, 8, 8})}, 1, 0).batch() == 1);
}

TEST_CASE("a state is stored for each run, or once for all, as a scalar may be") {
  const std::vector<Port> inputs = {Input({2, -1, 2}, Type::kFloat, "state"), Input({-1, -1}),
                                    Input({}, Type::kInt64, "rate")};
  const auto with = [&](const Shape& state) {
    return Open(
        WriteNpz(
            {{"state", Counting(state)}, {"x", Counting({3, 5})}, {"rate", Tensor::Scalar(16000)}}),
        inputs);
  };
  for (const Shape& stored : {Shape{3, 2, 1, 2}, Shape{6, 1, 2}}) {
    const Samples samples = with(stored);
    CHECK(samples.batch() == 1);
    CHECK(samples.warnings().empty());
    CHECK(LargestDifference(samples[2].at("state"), FloatTensor({2, 1, 2}, {8, 9, 10, 11})) == 0);
    CHECK(AllValues(samples, "rate") == std::vector<float>(3, 16000));
  }
  const Samples once = with({2, 1, 2});
  CHECK(ValuesOf(once[2].at("state")) == std::vector<float>{0, 1, 2, 3});
  CHECK(once.warnings() ==
        Names{"the data has one value of 'state', which is fed with every sample."});
}

TEST_CASE("axes of size 1 may be missing or misplaced, and a lone sample needs no first axis") {
  for (const Shape& stored : {Shape{2, 4, 5}, Shape{2, 4, 5, 1}, Shape{4, 5}}) {
    const Samples samples = Open(WriteNpy(Counting(stored)), {Input({-1, 1, 4, 5})});
    CHECK(samples[0].at("x").shape() == Shape{1, 1, 4, 5});
    CHECK(AllValues(samples) == ValuesOf(Counting(stored)));
  }
}

TEST_CASE("arrays that no input takes are not read, and a missing key is shown among the others") {
  const std::string file = Npz(
      {{"x.npy", WriteNpy(Counting({2, 1}))}, {"names.npy", Npy("|O", "(2,)", "")}}, ZIP_CM_STORE);
  CHECK(AllValues(Open(file, {Input({-1, 1})})) == std::vector<float>{0, 1});
  CHECK_REJECTS(Open(file, {Input({-1, 1}, Type::kFloat, "image")}),
                "it has names, x, and the model takes image");
}

TEST_CASE("a Fortran-order array larger than one block is read as it was stored") {
  const Tensor values = Counting({5000, 30, 15});
  const Tensor stored(Type::kFloat, values.shape());
  const std::span<float> to = stored.floats();
  for (int at = 0; at < std::ssize(to); ++at) {
    to[at / 450 + 5000 * (at / 15 % 30 + 30 * (at % 15))] = static_cast<float>(at);
  }
  const Samples samples =
      Open(Npy("<f4", "(5000, 30, 15)", stored.bytes(), true), {Input({5000, 30, 15})});
  CHECK((samples[0].at("x").bytes() == values.bytes()));
}

TEST_CASE("open samples hold none of their values in memory") {
  const auto heap = [] { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  const std::string values(4'000'000, '\0');
  for (const std::string& file :
       {Npy("<f4", "(100, 10000)", values), Npy("<f4", "(100, 10000)", values, true),
        Npz({{"x.npy", Npy("<f4", "(100, 10000)", values)}}, ZIP_CM_DEFLATE)}) {
    const int64_t before = heap();
    const Samples samples = Open(file, {Input({-1, 10000})});
    CHECK(AllValues(samples).size() == 1'000'000);
    CHECK(heap() - before < 200'000);
  }
}

TEST_CASE("a raw file holds samples of the input's type") {
  const Folder folder({{"all.BIN", std::string(Counting({3, 2}).Cast(Type::kInt16).bytes())}});
  const auto open = [&](const Shape& shape) {
    return Samples::Open(folder["all.BIN"], {Input(shape, Type::kInt16)});
  };
  CHECK(open({-1, 2})[2].at("x").ToInt64s() == Ints{4, 5});
  CHECK(open({3, 1}).batch() == 3);
  CHECK_REJECTS(open({1, 4}), "has 12 bytes, which is not a whole number of int16 [4] arrays");
  CHECK_REJECTS(open({1, -1}), "sizes that are not fixed");
}

TEST_CASE("arrays past the limits are refused from their headers") {
  const auto open = [](const std::string& bytes) { return Open(bytes, {{"x", Type::kFloat}}); };
  CHECK_REJECTS(open(std::string("\x93NUMPY\2\0\0\0\0\1", 12)), "header is over 65536 bytes");
  CHECK_REJECTS(open(Npy("|u1", "(" + Join(Shape(17, 1)) + ")", "a")), "more than 16 axes");

  // The size that a member claims stands in its own header and in the archive's directory.
  std::string bomb = Npz({{"x.npy", WriteNpy(Counting({9, 9}))}}, ZIP_CM_DEFLATE);
  bomb[22 + 3] = bomb[bomb.find("PK\1\2") + 24 + 3] = 0x40;
  CHECK_REJECTS(open(bomb), "unpacks to more than 200 times its size");

  const Folder folder({{"long.npy", Npy("|u1", "(10000001,)", "")},
                       {"wide.npy", Npy("|u1", "(1, 268435457)", "")}});
  for (const auto& [name, fault] : {std::pair("long.npy", "more than 10000000 samples"),
                                    std::pair("wide.npy", "more than 268435456 values")}) {
    std::filesystem::resize_file(folder[name].path, 300'000'000);
    CHECK_REJECTS(Samples::Open(folder[name], {{"x", Type::kFloat}}), fault);
  }
}

TEST_CASE("damaged files are read or refused, never anything else") {
  const std::string npy = WriteNpy(Counting({4, 2}));
  const Names seeds = {npy, Npy(">i2", "(3, 2)", "abcdefghijkl", true),
                       Npz({{"x.npy", npy}, {"rate.npy", WriteNpy(Counting({2}))}}, ZIP_CM_DEFLATE),
                       "file,label\n\"c.npy\",1\nb,0\ndata/a.npy,2\n", "0 1 0\n1 0 0\n0 0 1\n"};
  std::mt19937 random(0);
  for (const std::string& seed : seeds) {
    REQUIRE(TryData(seed));
    for (int round = 0; round < 150; ++round) {
      std::string bytes = seed;
      const size_t at = random() % bytes.size();
      bytes.replace(at, random() % 3, seed.substr(random() % seed.size(), random() % 4));
      CAPTURE(bytes);
      CHECK_NOTHROW(TryData(bytes));
    }
  }
}

}  // namespace
}  // namespace quantplan
