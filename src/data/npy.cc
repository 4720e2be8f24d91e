#include "src/data/npy.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kLongestHeader = 1 << 16;
constexpr uint64_t kLargestUnpacked = uint64_t{16} << 30;

struct Dtype {
  std::string_view code;
  Type type;
};
constexpr auto kDtypes = std::to_array<Dtype>({
    {"f2", Type::kFloat16},
    {"f4", Type::kFloat},
    {"f8", Type::kDouble},
    {"b1", Type::kBool},
    {"i1", Type::kInt8},
    {"i2", Type::kInt16},
    {"i4", Type::kInt32},
    {"i8", Type::kInt64},
    {"u1", Type::kUint8},
    {"u2", Type::kUint16},
    {"u4", Type::kUint32},
    {"u8", Type::kUint64},
});

using Zip = std::unique_ptr<zip_t, decltype(&zip_discard)>;

std::shared_ptr<std::FILE> Own(std::FILE* file, const std::string& label) {
  if (!file) throw InputError("cannot read {}: {}", label, std::strerror(errno));
  return {file, [](std::FILE* opened) { std::fclose(opened); }};
}

// The header is a Python dictionary. Returns what follows `'key':`, or nothing.
std::string_view AfterKey(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t value = header.find_first_not_of(": ", colon);
  return value == std::string_view::npos ? "" : header.substr(value);
}

Shape ParseShape(std::string_view tuple, const std::string& label) {
  Shape shape;
  for (size_t at = 1; tuple.starts_with('(');) {
    at = tuple.find_first_not_of(" ,L", at);
    if (at == std::string_view::npos) break;
    if (tuple[at] == ')') return shape;
    const auto [end, error] = std::from_chars(&tuple[at], tuple.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) break;
    at = end - tuple.data();
  }
  throw InputError("{} is damaged: its header has no valid shape", label);
}

Type ParseType(std::string_view descr, const std::string& label) {
  const std::string_view code =
      descr.size() > 2 ? descr.substr(2, descr.find(descr[0], 1) - 2) : "";
  if (code.starts_with('O')) {
    throw InputError("{} holds pickled objects, which could run code: save a numeric array", label);
  }
  const auto* dtype = std::ranges::find(kDtypes, code, &Dtype::code);
  if (dtype == kDtypes.end()) {
    throw InputError("{} does not hold real numbers: its dtype is {}", label,
                     descr.substr(0, descr.find(',')));
  }
  return dtype->type;
}

// A compressed member cannot be read at random, so it goes to a file that has no name.
std::shared_ptr<std::FILE> Unpack(zip_t* zip, const zip_stat_t& member, const std::string& label) {
  if (member.size > kLargestUnpacked) throw InputError("{} unpacks to more than 16 GiB", label);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> source(
      zip_fopen_index(zip, member.index, 0), zip_fclose);
  if (!source) throw InputError("cannot unpack {}: {}", label, zip_strerror(zip));
  auto file = Own(std::tmpfile(), label);
  std::vector<char> block(1 << 16);
  uint64_t total = 0;
  while (const zip_int64_t count = zip_fread(source.get(), block.data(), block.size())) {
    total += count;
    if (count < 0 || total > member.size) throw InputError("{} is damaged", label);
    if (std::fwrite(block.data(), count, 1, file.get()) != 1 || std::fflush(file.get()) != 0) {
      throw InputError("cannot unpack {}: {}", label, std::strerror(errno));
    }
  }
  return file;
}

}  // namespace

std::map<std::string, ArrayFile> ArrayFile::Open(const std::filesystem::path& path,
                                                 const std::string& label) {
  auto file = Own(std::fopen(path.c_str(), "rb"), label);
  if (std::fgetc(file.get()) != 'P') return {{"", ArrayFile(file, label)}};

  const Zip zip(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!zip) throw InputError("{} is truncated, or is not a .npy or .npz file", label);
  std::map<std::string, ArrayFile> arrays;
  zip_stat_t member;
  for (zip_uint64_t i = 0; zip_stat_index(zip.get(), i, 0, &member) == 0; ++i) {
    const std::string name = member.name;
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    const std::string key = name.substr(0, name.size() - 4);
    const std::string member_label = std::format("{} ('{}')", label, key);
    arrays.emplace(key, ArrayFile(Unpack(zip.get(), member, member_label), member_label));
  }
  if (arrays.empty()) throw InputError("{} is a zip archive with no .npy array in it", label);
  return arrays;
}

ArrayFile::ArrayFile(std::shared_ptr<std::FILE> file, std::string label)
    : file_(std::move(file)), label_(std::move(label)) {
  std::array<char, 12> start{};
  if (pread(fileno(file_.get()), start.data(), start.size(), 0) < 0) {
    throw InputError("cannot read {}: {}", label_, std::strerror(errno));
  }
  if (!std::string_view(start.data(), start.size()).starts_with(kMagic)) {
    throw InputError("{} is not a .npy or .npz file", label_);
  }
  const int length_bytes = start[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  if (length > kLongestHeader) throw InputError("{} is damaged: its header is too long", label_);
  std::string header(length, ' ');
  ReadAt(8 + length_bytes, header);
  data_offset_ = 8 + length_bytes + length;

  const std::string_view descr = AfterKey(header, "descr");
  type_ = ParseType(descr, label_);
  big_endian_ = descr[1] == '>';
  shape_ = ParseShape(AfterKey(header, "shape"), label_);

  struct stat status{};
  fstat(fileno(file_.get()), &status);
  double bytes = BitsOf(type_) / 8.0;  // In floating point, since the sizes may overflow.
  for (const int64_t size : shape_) bytes *= static_cast<double>(size);
  if (bytes == 0) throw InputError("{} is empty: its shape is {}", label_, ShapeText(shape_));
  if (bytes > static_cast<double>(status.st_size - data_offset_)) {
    throw InputError("{} is truncated: shape {} needs {} bytes, and it has {}", label_,
                     ShapeText(shape_), bytes, status.st_size - data_offset_);
  }
  if (shape_.empty()) shape_ = {1};
  if (AfterKey(header, "fortran_order").starts_with("True")) column_major_ = Elements(0, shape_);
}

void ArrayFile::ReadAt(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), offset);
    if (count <= 0) throw InputError("{} is truncated", label_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

Tensor ArrayFile::Elements(int64_t first, const Shape& shape) const {
  const Tensor tensor(type_, shape);
  const int width = BitsOf(type_) / 8;
  const std::span<char> bytes = tensor.As<char>();
  ReadAt(data_offset_ + first * width, bytes);
  for (size_t at = 0; big_endian_ && at < bytes.size(); at += width) {
    std::ranges::reverse(bytes.subspan(at, width));
  }
  if (type_ == Type::kBool) std::ranges::replace_if(bytes, std::identity{}, 1);
  return tensor;
}

Tensor ArrayFile::Rows(int64_t first, int64_t count) const {
  Shape shape = shape_;
  shape[0] = count;
  if (!column_major_.defined()) {
    return Elements(first * ElementCount(std::span(shape).subspan(1)), shape);
  }
  const Tensor rows(type_, shape);
  const int width = BitsOf(type_) / 8;
  char* to = rows.As<char>().data();
  const char* from = column_major_.bytes().data();
  for (int64_t i = 0, size = rows.size(); i < size; ++i) {
    int64_t source = 0;
    int64_t rest = i;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      source = source * shape_[axis] + rest % shape[axis];
    }
    std::memcpy(to + i * width, from + (source + first) * width, width);
  }
  return rows;
}

std::string WriteNpy(const Tensor& tensor) {
  const auto* dtype = std::ranges::find(kDtypes, tensor.type(), &Dtype::type);
  if (dtype == kDtypes.end()) throw std::logic_error("NumPy has no " + NameOf(tensor.type()));
  std::string header =
      std::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", dtype->code,
                  Join(tensor.shape()), tensor.rank() == 1 ? "," : "");
  header += std::string(63 - (10 + header.size()) % 64, ' ') + '\n';  // Aligns the data.
  return std::format("{}{}{}{}{}{}{}", kMagic, '\1', '\0', static_cast<char>(header.size() % 256),
                     static_cast<char>(header.size() / 256), header, tensor.bytes());
}

std::string WriteNpz(const Tensors& arrays) {
  if (arrays.empty()) return "PK\5\6" + std::string(18, '\0');  // libzip writes no empty archive.
  const ScratchFolder folder;
  Zip zip(zip_open((folder / "npz").c_str(), ZIP_CREATE, nullptr), zip_discard);
  std::vector<std::string> members;  // libzip reads them on closing.
  members.reserve(arrays.size());
  bool ok = zip != nullptr;
  for (const auto& [key, tensor] : arrays) {
    if (!ok) break;
    const std::string& bytes = members.emplace_back(WriteNpy(tensor));
    zip_source_t* source = zip_source_buffer(zip.get(), bytes.data(), bytes.size(), 0);
    const zip_int64_t index = zip_file_add(zip.get(), (key + ".npy").c_str(), source, 0);
    // A fixed date, 1 January 1980, makes equal arrays give equal files.
    ok = index >= 0 && zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(zip.get(), index, 0, 0x21, 0) == 0;
  }
  if (!ok || zip_close(zip.get()) != 0) throw std::runtime_error("cannot write a temporary .npz");
  std::ignore = zip.release();
  return ReadFile(folder / "npz");
}

}  // namespace quantplan
