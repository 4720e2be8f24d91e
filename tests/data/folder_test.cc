#include <cmath>

#include "src/data/npy.h"
#include "tests/data/files.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

using Files = std::map<std::string, std::string>;

std::string One(float value) { return WriteNpy(FloatTensor({1}, {value})); }

Files Each(const Names& names) {
  Files files;
  for (const std::string& name : names) files[name] = One(0);
  return files;
}

Samples OpenAll(const Folder& folder, const Shape& shape = {-1, 1}) {
  return Samples::Open(folder.whole(), {Input(shape)});
}

Ints Labels(const std::string& bytes, const Names& names = {"a.npy", "b c.npy", "d.npy"}) {
  const Folder labels({{"labels", bytes}});
  return ReadLabels(labels["labels"], OpenAll(Folder(Each(names))));
}

TEST_CASE("a folder's samples come in natural order, whatever their container or company") {
  const Folder folder({{"s1.npy", One(1)},
                       {"s2.NPZ", WriteNpz({{"arr_0", FloatTensor({1, 1}, {2})}})},
                       {"s10", One(10)},
                       {".DS_Store", "x"},
                       {"._s1.npy", "x"},
                       {"Thumbs.db", "x"},
                       {"__MACOSX/s1.npy", "x"},
                       {".ipynb_checkpoints/s1.npy", "x"},
                       {"labels.npy", One(7)},
                       {"README.md", "x"}});
  const Samples samples = OpenAll(folder);
  CHECK(AllValues(samples) == std::vector<float>{1, 2, 10});
  CHECK(samples.warnings().empty());
}

TEST_CASE("files that might have been meant as samples are not passed over in silence") {
  CHECK(OpenAll(Folder({{"a.npy", One(1)}, {"b.webp", "RIFF"}})).warnings() ==
        Names{"in data, 1 file of another kind than the samples is passed over, such as b.webp."});
  CHECK_REJECTS(OpenAll(Folder(Files{{"b.webp", "RIFF"}})), "only others such as b.webp");
  CHECK_REJECTS(OpenAll(Folder(Files{})), "data has no .npy, .npz, .bin, PNG, JPEG or WAV file");
  CHECK_REJECTS(OpenAll(Folder({{"a.npy", One(1)}, {"b.npy", One(NAN)}})), "data/b.npy has NaN");
}

TEST_CASE("samples differ in shape where the model allows, and the largest is known") {
  const Folder folder({{"a.npy", WriteNpy(Counting({3, 8}))},
                       {"b.npy", WriteNpy(Counting({1, 11, 8}))},
                       {"c.npy", WriteNpy(Counting({7, 8}))}});
  const Samples samples = OpenAll(folder, {1, -1, 8});
  CHECK(samples[0].at("x").shape() == Shape{1, 3, 8});
  for (unsigned seed = 0; seed < 5; ++seed) {
    const Samples shuffled = samples.Shuffled(seed);
    CHECK(shuffled[shuffled.Largest()].at("x").shape() == Shape{1, 11, 8});
  }
  CHECK(samples.Slice(2, 1).Largest() == 0);
  CHECK_REJECTS(OpenAll(folder, {1, 3, 8}), "data/b.npy has shape [1, 11, 8]");
  CHECK_REJECTS(OpenAll(folder, {3, -1, 8}), "data/b.npy differs in shape");
}

TEST_CASE("files are joined into a fixed batch, with a scalar from the first of each") {
  Files files;
  for (const float i : {0, 1, 2, 3, 4}) {
    files[std::format("{}.npz", i)] =
        WriteNpz({{"x", FloatTensor({2}, {i, -i})}, {"rate", Tensor::Scalar(i)}});
  }
  const Folder folder(files);
  const Samples samples =
      Samples::Open(folder.whole(), {Input({2, 2}), Input({}, Type::kInt32, "rate")});
  CHECK(samples.batch() == 2);
  CHECK(LargestDifference(samples[1].at("x"), FloatTensor({2, 2}, {2, -2, 3, -3})) == 0);
  CHECK(AllValues(samples, "rate") == std::vector<float>{0, 2});
  CHECK(samples.warnings().at(0).find("the last 1 of the 5") != std::string::npos);
}

TEST_CASE("a folder of raw files has one sample in each") {
  const Folder folder({{"a.bin", std::string(Counting({4}).bytes())}});
  CHECK(LargestDifference(OpenAll(folder, {-1, 1, 2, 2})[0].at("x"), Counting({1, 1, 2, 2})) == 0);
  CHECK_REJECTS(OpenAll(folder, {-1, 1, 1, 2}), "data/a.bin has 2 samples: give one a file");
}

TEST_CASE("a folder that links to itself is refused") {
  const Folder folder(Each({"a.npy"}));
  std::filesystem::create_directory_symlink(".", folder["again"].path);
  CHECK_REJECTS(OpenAll(folder), "more than 8 deep");
}

TEST_CASE("a folder's hash follows the names and contents of its samples alone") {
  const auto hash = [](const Files& files) { return HashData(Folder(files).whole()); };
  const std::string plain = hash({{"a.npy", One(1)}});
  CHECK(plain == hash({{"a.npy", One(1)}, {".DS_Store", "x"}}));
  CHECK(plain != hash({{"a.npy", One(2)}}));
  CHECK(plain != hash({{"b.npy", One(1)}}));
}

TEST_CASE("class folders are numbered by their sorted names, or by the numbers that name them") {
  const Folder named(Each({"dog/1.npy", "Zebra/1.npy", "cat/1.npy", "cat/more/2.npy"}));
  const Samples samples = OpenAll(named);
  CHECK(samples.folder_labels() == Ints{0, 1, 1, 2});
  CHECK(samples.origin().named_classes == 3);
  CHECK(ReadLabels(named.whole(), samples) == Ints{0, 1, 1, 2});
  CHECK(OpenAll(Folder(Each({"10/a.npy", "2/a.npy"}))).folder_labels() == Ints{2, 10});
  CHECK(OpenAll(Folder(Each({"cat/a.npy", "dog/a.npy", "b.npy"}))).folder_labels().empty());

  const Folder sorted(Each({"no/b.npy", "yes/a.npy"}));
  CHECK(ReadLabels(sorted.whole(), OpenAll(Folder(Each({"a.npy", "b.npy"})))) == Ints{1, 0});
}

TEST_CASE("an array of labels holds class numbers or one-hot rows") {
  const Tensor labels = Tensor::Int64s({2, 0, 1});
  for (const std::string& file :
       {WriteNpy(labels), WriteNpy(labels.Reshaped({1, 3})), WriteNpy(labels.Reshaped({3, 1})),
        WriteNpy(FloatTensor({3, 3}, {0, 0, 1, 0.8, 0.1, 0.1, 0, 1, 0})),
        WriteNpz({{"x", Counting({3, 4})}, {"y", labels}})}) {
    CHECK(Labels(file) == Ints{2, 0, 1});
  }
  CHECK_REJECTS(Labels(WriteNpy(Tensor::Int64s({2, -1, 0}))), "the label -1 for sample 1");
  CHECK_REJECTS(Labels(WriteNpy(FloatTensor({3}, {0.5, 0, 0}))), "the label 0.5 for sample 0");
  CHECK_REJECTS(Labels(WriteNpy(Counting({3, 2}))), "row 1 is not one-hot");
  CHECK_REJECTS(Labels(WriteNpy(Counting({4}))), "labels has 4 labels, but data has 3 samples");
}

TEST_CASE("labels as text give the same classes however they were saved") {
  for (const std::string text : {
           "2\n0\n1",
           "\uFEFF2\r\n\r\n0 \r\n1\r\n",
           "2\r0\r1\r",
           "# from \"savetxt\n2.000e+00\n0.000e+00\n1.000e+00\n",
           "2, 0, 1\n",
           "Label\n2\n0\n1\n",
           "true label\n2\n0\n1\n",
           "label,note\n2\n0\n1\n",
           ",0\n0,2\n1,0\n2,1\n",
           "1\t2\n2\t0\n3\t1\n",
           "0 0 1\n1 0 0\n0 1 0\n",
           "a.npy 2\nb c.npy 0\nd.npy 1\n",
           "d,1\na,2\nb c,0\nunused,5\n",
           "1,C:\\val\\d.npy\n2,val/a.npy\n0,\"./b c.npy\"\n",
           "Export 2024;;\n;;\nscore;Class ID;file\n0,5;1;d.npy\n0,7;2;a.npy\n1;0;b c.npy\n",
           "file,note,label\nd.npy,\"two\nlines, \"\"quoted\"\"\",1\na.npy,,2\nb c.npy,,0\n",
       }) {
    CAPTURE(text);
    CHECK(Labels(text) == Ints{2, 0, 1});
  }
}

TEST_CASE("labels as text that could mean several things are refused with the cause") {
  CHECK_REJECTS(Labels("cat\ndog\ncat\n"), "labels are numbers, counted from 0, not names");
  CHECK_REJECTS(Labels("2\n\nn/a\n1\n"), "labels, line 3: the label 'n/a' is not a class number");
  CHECK_REJECTS(Labels("file,label\na.npy,cat\n"), "line 2: the label 'cat' is not a class number");
  CHECK_REJECTS(Labels("2\n1.000\n1\n"), "line 2: the label '1.000' may be 1 or 1000");
  for (const std::string text :
       {"id,label\n0,\n1,\n2,\n", "id,label\n0\n1\n2\n", "id\tlabel\n0\t\n1\t\n2\t\n",
        "id label\n0\n1\n2\n", "fold;label\n2;\n0;\n1;\n", ",label\n0,\n1,\n2,\n"}) {
    CAPTURE(text);
    CHECK_REJECTS(Labels(text), "line 2: there is no label in column 2");
  }
  CHECK_REJECTS(Labels("id,animal\n0,cat\n1,dog\n2,cat\n"), "cannot tell which column");
  CHECK_REJECTS(Labels("id\n0\n1\n2\n"), "cannot tell which column");
  CHECK_REJECTS(Labels("5,2\n3,0\n4,1\n"), "cannot tell which column");
  CHECK_REJECTS(Labels("id,label\n2,1\n0,2\n1,0\n"), "numbers its rows out of order in column 1");
  CHECK_REJECTS(Labels("a.npy,2\nd.npy,1\n"), "no label for b c.npy in data");
  CHECK_REJECTS(Labels("x.npy,2\ny.npy,0\nz.npy,1\n"), "no label for a.npy");
  CHECK_REJECTS(Labels("a.npy,2\nd.npy,1\na.npy,0\n"), "line 3: a.npy has the label 0, but 2");
  CHECK_REJECTS(Labels("a.npy,2\n\"d.npy,1\n"), "line 2: a quotation mark is never closed");
  CHECK_REJECTS(Labels(std::string("\xFF\xFE\x32\0", 4)), "save it as UTF-8");
  CHECK_REJECTS(Labels(std::string((16 << 20) + 1, '1')), "larger than the limit of 16 MiB");
}

TEST_CASE("labels without names need the files to have only one plausible order") {
  CHECK(Labels("2\n0\n1\n", {"9.npy", "10.npy", "11.npy"}) == Ints{2, 0, 1});
  CHECK_REJECTS(Labels("2\n0\n1\n", {"2.npy", "10.npy", "11.npy"}),
                "2.npy could come before or after 10.npy");
  CHECK(Labels("10,0\n11,1\n2,2\n", {"2.npy", "10.npy", "11.npy"}) == Ints{2, 0, 1});
}

}  // namespace
}  // namespace quantplan
