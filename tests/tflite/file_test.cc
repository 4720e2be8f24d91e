#include <random>

#include "src/data/npy.h"
#include "tests/support/checks.h"
#include "tests/tflite/fuzz_model.h"
#include "tests/tflite/network.h"

namespace quantplan::tflite {
namespace {

std::string Classifier() {
  Network net({1, 4, 4, 2});
  const int a = net.Conv("a", net.input, 2, 1);
  const int joined = net.Concat("joined", net.Add(Op::RELU, "r", {net.Conv("b", a, 2, 1)}), a);
  const int amounts = net.Constant("amounts", Int32s({0, 0, 1, 1, 0, 0, 0, 0}).Reshaped({4, 2}));
  const int padded = net.Add(Op::PAD, "padded", {joined, amounts}, {1, 6, 4, 4});
  const int pooled =
      net.Add(Op::MEAN, "pooled", {padded, net.Constant("axes", Int32s({1, 2}))}, {1, 4});
  return net.Finish(net.Softmax("y", net.Dense("logits", pooled, 2)));
}

TEST_CASE("a TFLite file keeps its metadata, signatures and other graphs when it is rewritten") {
  Network net({1, 4, 4, 2});
  net.Constant("unused", RandomTensor({100}));
  const int y = net.Conv("y", net.input, 3);
  net.Finish(y);
  net.file.graphs.push_back(net.graph());
  net.file.graphs[1].name = "second";
  net.file.description = "made here";
  net.file.metadata = {{"TFLITE_METADATA", std::string("a\0b", 3)}};

  const File file = ParseFile(net.Finish(y));

  CHECK(file.description == "made here");
  CHECK(file.metadata == net.file.metadata);
  REQUIRE(file.graphs.size() == 2);
  CHECK(file.graphs[1].name == "second");
  const Subgraph& graph = file.graphs[0];
  CHECK(graph.tensors.size() == 4);
  REQUIRE(file.signatures.size() == 1);
  CHECK(file.signatures[0].key == "serve");
  CHECK(graph.tensors[file.signatures[0].outputs[0]->tensor].name == "y");
  CHECK(graph.tensors[1].data.bytes() == net["y.w"].data.bytes());
  CHECK(graph.tensors[1].buffer == file.graphs[1].tensors[1].buffer);
}

TEST_CASE("the files attached to a TFLite model can be opened after its size has changed") {
  const Tensor labels = RandomTensor({5});
  File file = ParseFile(Classifier() + WriteNpz({{"labels", labels}}));
  file.description = std::string(300, 'x');
  file = ParseFile(SerializeFile(file));
  file.description.clear();
  const std::string bytes = SerializeFile(file);

  // The last field but one of a zip archive is where its directory starts.
  const auto at = [&](size_t field) {
    return flatbuffers::ReadScalar<uint32_t>(bytes.substr(field, 4).data());
  };
  const size_t directory = at(bytes.size() - 6);
  REQUIRE(bytes.substr(directory, 4) == "PK\1\2");
  const size_t member = at(directory + 42);
  CHECK(bytes.substr(member, 4) == "PK\3\4");
  CHECK(bytes.substr(member + 30, 10) == "labels.npy");
}

TEST_CASE("a part of the TFLite format that the schema lacks is refused, not dropped") {
  flatbuffers::FlatBufferBuilder builder;
  const std::vector<int> shape = {1};
  const auto start = builder.StartTable();
  builder.AddElement<int32_t>(flatbuffers::FieldIndexToOffset(0), 7, 0);
  const flatbuffers::Offset<schema::Unread> details(builder.EndTable(start));
  const auto quantization = schema::CreateQuantization(builder, 0, 0, 0, 0, 2, details);
  const std::vector tensors = {
      schema::CreateTensorEntryDirect(builder, &shape, Element::FLOAT32, 0, "x", quantization)};
  const std::vector graphs = {schema::CreateGraphEntryDirect(builder, &tensors)};
  const std::vector buffers = {schema::CreateBuffer(builder)};
  schema::FinishRootBuffer(
      builder, schema::CreateRootDirect(builder, 3, nullptr, &graphs, nullptr, &buffers));

  CHECK_REJECTS(
      Read({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()}),
      "a part of the TFLite format that is not read: field 0 of 'details'");
}

TEST_CASE("a malformed TFLite file is refused with its fault") {
  const std::string whole = Classifier();
  CHECK_REJECTS(Read(whole.substr(0, whole.size() / 2)), "truncated or damaged");

  Network net({1, 4, 4, 2});
  const int y = net.Conv("y", net.Conv("a", net.input, 2), 2);
  SUBCASE("too few bytes") {
    net["a.w"].shape[0] = 9;
    CHECK_REJECTS(Read(net.Finish(y)), "'a.w' has shape [9, 3, 3, 2] but 144 bytes");
  }
  SUBCASE("too many elements") {
    net["x"].shape = {1, 1 << 20, 1 << 20, 2};
    CHECK_REJECTS(Read(net.Finish(y)), "'x' has over 8 axes or 2^30 elements");
  }
  SUBCASE("operators out of order") {
    std::swap(net.graph().operators[0], net.graph().operators[1]);
    CHECK_REJECTS(Read(net.Finish(y)), "'a' is read before it is written");
  }
  SUBCASE("a stride of zero") {
    net.Options<schema::ConvT>().stride_h = 0;
    CHECK_REJECTS(Read(net.Finish(y)), "CONV_2D that writes 'y': a window, stride or dilation");
  }
}

TEST_CASE("a damaged TFLite file is read or refused, and nothing else") {
  const std::string whole = Classifier();
  REQUIRE(TryModel(whole));
  int read = 0;
  constexpr int kTrials = 4000;
  for (int seed = 0; seed < kTrials; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::string bytes = whole;
    for (int hits = 1 + seed % 3; hits > 0; --hits) {
      // Small numbers tend to pass the verifier, and so reach further.
      bytes[random() % bytes.size()] = static_cast<char>(seed % 2 ? random() : random() % 12);
    }
    read += TryModel(bytes);
  }
  CHECK(read > kTrials / 10);
  CHECK(read < kTrials * 9 / 10);
}

}  // namespace
}  // namespace quantplan::tflite
