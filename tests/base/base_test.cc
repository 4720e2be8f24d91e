#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/files.h"
#include "src/base/workers.h"
#include "tests/support/checks.h"
#include "tests/support/matrices.h"

namespace quantplan {
namespace {

using Files = std::map<std::string, std::string>;

Files Contents(const std::filesystem::path& folder) {
  Files files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    files[entry.path().filename()] = entry.is_directory() ? "(folder)" : ReadFile(entry);
  }
  return files;
}

TEST_CASE("files written together replace their namesakes and leave the others") {
  const ScratchFolder scratch;
  const auto folder = scratch / "new/nested";
  const std::string binary(200000, '\0');
  WriteTogether(folder, {{"a", "old"}, {"b", "kept"}});
  WriteTogether(folder, {{"a", "new"}, {"c", binary}});
  CHECK(Contents(folder) == Files{{"a", "new"}, {"b", "kept"}, {"c", binary}});
}

TEST_CASE("if one file cannot be written, none is") {
  const ScratchFolder scratch;
  const auto folder = scratch / "out";
  WriteTogether(folder, {{"a", "old"}});
  std::filesystem::create_directory(folder / "z");

  CHECK_REJECTS(WriteTogether(folder, {{"a", "new"}, {"z", ""}}), "a folder has that name");
  CHECK_REJECTS(WriteTogether(folder, {{"a", "new"}, {"a/b", ""}}), "cannot write");
  CHECK_REJECTS(WriteTogether(folder / "a", {{"b", ""}}), "cannot create");
  CHECK(Contents(folder) == Files{{"a", "old"}, {"z", "(folder)"}});
}

TEST_CASE("a streamed file is written with the others, or none of them is") {
  const ScratchFolder scratch;
  const auto folder = scratch / "out";
  const auto writes = [](std::ostream& file) { file << "first" << "second"; };
  const auto fails = [](std::ostream& file) { file.setstate(std::ios::badbit); };
  WriteTogether(folder, {{"a", "old"}}, {{"m", writes}});

  CHECK_REJECTS(WriteTogether(folder, {{"a", "new"}}, {{"m", fails}}), "out/m: ");
  CHECK(Contents(folder) == Files{{"a", "old"}, {"m", "firstsecond"}});
  CHECK_REJECTS(WriteFile("/dev/full", std::string(1 << 20, 'x')), "No space left on device");
}

TEST_CASE("a file that cannot be read is reported with the system's reason") {
  const ScratchFolder scratch;
  CHECK_REJECTS(ReadFile(scratch / "missing"), "No such file");
  CHECK_REJECTS(ReadFile(scratch / ""), "Is a directory");
}

TEST_CASE("the hash of a file is its standard CRC-32 and its size") {
  const ScratchFolder scratch;
  WriteFile(scratch / "digits", "123456789");
  CHECK(HashFile(scratch / "digits") ==
        "sha256:15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225");
}

TEST_CASE("a scratch folder takes its contents with it") {
  std::filesystem::path folder;
  {
    const ScratchFolder scratch;
    folder = scratch / "";
    WriteFile(scratch / "file", "text");
  }
  CHECK_FALSE(std::filesystem::exists(folder));
}

TEST_CASE("products match plain loops, transposed or not") {
  for (const int inner : {0, 1, 7, 70}) {
    CAPTURE(inner);
    const Matrix a = RandomMatrix(5, inner, 1);
    const Matrix b = RandomMatrix(inner, 19, 2);
    const Matrix a_stored = Transposed(a);
    const Matrix b_stored = Transposed(b);
    const Matrix start = RandomMatrix(5, 19, 3);
    Matrix expected = PlainProduct(a, b);
    for (size_t i = 0; i < start.values.size(); ++i) {
      expected.values[i] = 2 * expected.values[i] - 0.5F * start.values[i];
    }
    for (const MatrixView left : {a.View(), a_stored.View().T()}) {
      for (const MatrixView right : {b.View(), b_stored.View().T()}) {
        const Matrix c = RandomMatrix(5, 19, 3);
        Multiply(left, right, c.View(), 2, -0.5F);
        CHECK(LargestDifference(c, expected) < 1e-4);
      }
    }
  }
}

TEST_CASE("a product of windows writes only to its own window") {
  const Matrix a = RandomMatrix(6, 4, 1);
  const Matrix b = RandomMatrix(4, 9, 2);
  Matrix expected = PlainProduct(a, b);
  for (int i = 0; i < 6; ++i) {
    for (int j = 0; j < 9; ++j) expected(i, j) *= i >= 2 && i < 5 && j >= 1 && j < 6 ? 1 : 0;
  }
  Matrix c(6, 9);
  Multiply(a.View().Rows(2, 3), b.View().Columns(1, 5), c.View().Rows(2, 3).Columns(1, 5));
  CHECK(LargestDifference(c, expected) < 1e-5);
}

TEST_CASE("the Cholesky factor of a Gram matrix solves systems in it") {
  const Matrix a = RandomMatrix(12, 60, 1);
  const Matrix gram = PlainProduct(a, Transposed(a));
  Matrix lower(12, 12);
  AddGram(a.View(), lower, 0.25F);
  AddGram(Transposed(a).View().T(), lower, 0.75F);
  REQUIRE(Cholesky(lower));
  CHECK(LargestDifference(PlainProduct(lower, Transposed(lower)), gram) < 1e-4);

  const Matrix x = RandomMatrix(3, 12, 2);
  Matrix b = PlainProduct(x, gram);
  SolveRight(lower, b);
  CHECK(LargestDifference(b, x) < 1e-4);

  Matrix indefinite(2, 2);
  indefinite.values = {1, 0, 2, 1};
  CHECK_FALSE(Cholesky(indefinite));
}

TEST_CASE("vector kernels match plain loops at any length and alignment") {
  const Matrix values = RandomMatrix(2, 600, 1);
  for (const size_t length : {0, 1, 3, 15, 16, 17, 63, 130, 597}) {
    CAPTURE(length);
    const auto a = values.Row(0).subspan(length % 4, length);
    const auto b = values.Row(1).first(length);
    double dot = 0, sum = 0, magnitudes = 0;
    float largest = 0;
    std::vector<float> added(b.begin(), b.end());
    std::vector<float> expected;
    for (size_t i = 0; i < length; ++i) {
      dot += a[i] * b[i];
      sum += a[i];
      magnitudes += std::abs(a[i]);
      largest = std::max(largest, std::abs(a[i]));
      expected.push_back(b[i] - 2 * a[i]);
    }
    AddTo(added, a, -2);
    CHECK(Dot(a, b) == doctest::Approx(dot).epsilon(1e-4));
    CHECK(Sum(a) == doctest::Approx(sum).epsilon(1e-4));
    CHECK(SumOfMagnitudes(a) == doctest::Approx(magnitudes));
    CHECK(LargestMagnitude(a) == largest);
    CHECK(added == expected);
  }
}

TEST_CASE("workers run each task once, report in order, and pass on a failure") {
  for (const int threads : {1, 2}) {
    std::vector<int> reported;
    const Workers workers{threads,
                          [&](std::string_view, int done, int) { reported.push_back(done); }};
    std::vector<int> runs(20);
    workers.For("stage", 20, [&](int i) { ++runs[i]; });

    std::vector<int> counting(21);
    std::iota(counting.begin(), counting.end(), 0);
    CHECK(runs == std::vector<int>(20, 1));
    CHECK(reported == counting);
    const auto fail_once = [](int i) {
      if (i == 7) throw InputError("task {}", i);
    };
    CHECK_REJECTS(workers.For(20, fail_once), "task 7");
  }
}

}  // namespace
}  // namespace quantplan
