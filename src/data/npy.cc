#include "src/data/npy.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/data/limits.h"

namespace quantplan {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kPickleAdvice =
    "it holds pickled objects, which could run code. Save a numeric array with numpy.save, or one "
    "file a sample if their shapes differ";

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

// From its second version on, a pickle opens with 0x80 and the version.
bool IsPickle(std::string_view start) {
  return start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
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
    if (shape.size() == kMostAxes) throw InputError("{} has more than {} axes", label, kMostAxes);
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
    throw InputError("{} is not a numeric array: {}", label, kPickleAdvice);
  }
  const auto* dtype = std::ranges::find(kDtypes, code, &Dtype::code);
  if (dtype == kDtypes.end()) {
    throw InputError("{} does not hold real numbers: its dtype is {}", label,
                     descr.substr(0, descr.find(',')));
  }
  return dtype->type;
}

// A file that has no name, and so vanishes when it is closed.
std::shared_ptr<std::FILE> UnnamedFile(const std::string& label) {
  const ScratchFolder folder;
  return Own(std::fopen((folder / "array").c_str(), "w+b"), label);
}

void Append(std::FILE* file, std::string_view bytes, const std::string& label) {
  if (std::fwrite(bytes.data(), bytes.size(), 1, file) != 1 || std::fflush(file) != 0) {
    throw InputError("cannot unpack {} to the temporary folder: {}", label, std::strerror(errno));
  }
}

int64_t SizeOf(std::FILE* file) {
  struct stat status{};
  fstat(fileno(file), &status);
  return status.st_size;
}

std::map<std::string, zip_stat_t> ArraysIn(zip_t* zip, const std::string& label) {
  if (zip_get_num_entries(zip, 0) > kMostArchiveMembers) {
    throw InputError("{} has more than {} members", label, kMostArchiveMembers);
  }
  std::map<std::string, zip_stat_t> arrays;
  bool pickled = false;
  zip_stat_t member;
  for (zip_uint64_t i = 0; zip_stat_index(zip, i, 0, &member) == 0; ++i) {
    const std::string name = member.name;
    pickled |= name.ends_with(".pkl");
    if (name.ends_with(".npy") && !name.starts_with("__MACOSX/")) {
      arrays[name.substr(0, name.size() - 4)] = member;
    }
  }
  if (arrays.empty()) {
    throw InputError("{} is a zip archive with no .npy array in it: {}", label,
                     pickled ? kPickleAdvice : "unpack it and give the folder");
  }
  return arrays;
}

void CheckUnpackedSize(double unpacked, int64_t packed, const std::string& label) {
  if (unpacked > kLargestUnpacked) {
    throw InputError("{} unpacks to more than {} GiB", label, kLargestUnpacked >> 30);
  }
  if (unpacked > static_cast<double>(std::max(kUnpackedAtAnyRatio, packed * kMostCompression))) {
    throw InputError("{} unpacks to more than {} times its size: save it uncompressed", label,
                     kMostCompression);
  }
}

void Unpack(zip_t* zip, const zip_stat_t& member, std::FILE* to, const std::string& label) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> source(
      zip_fopen_index(zip, member.index, 0), zip_fclose);
  if (!source) throw InputError("cannot unpack {}: {}", label, zip_strerror(zip));
  std::vector<char> block(1 << 16);
  uint64_t total = 0;
  while (const zip_int64_t count = zip_fread(source.get(), block.data(), block.size())) {
    total += count;
    if (count < 0 || total > member.size) throw InputError("{} is damaged", label);
    Append(to, std::string_view(block.data(), count), label);
  }
}

// Where the element at a column-major position stands in row-major order.
int64_t RowMajorPosition(int64_t position, std::span<const int64_t> shape) {
  int64_t result = 0;
  for (const int64_t size : shape) {
    result = result * size + position % size;
    position /= size;
  }
  return result;
}

bool HasNoValues(const ArrayFile& array) { return ElementCount(array.shape()) == 0; }

[[noreturn]] void RefuseEmpty(const ArrayFile& array, const std::string& label) {
  throw InputError("{} is empty: its shape is {}", label, ShapeText(array.shape()));
}

}  // namespace

std::map<std::string, ArrayFile> ArrayFile::Open(const std::filesystem::path& path,
                                                 const std::string& label, const Choice& choose) {
  const auto file = Own(std::fopen(path.c_str(), "rb"), label);
  const int64_t size = SizeOf(file.get());
  if (std::fgetc(file.get()) != 'P') {
    const ArrayFile array(file, label, 0, size);
    if (HasNoValues(array)) RefuseEmpty(array, label);
    return {{"", array}};
  }

  const Zip zip(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!zip) throw InputError("{} is truncated, or is not a .npy or .npz file", label);
  const auto members = ArraysIn(zip.get(), label);
  Names keys;
  for (const auto& [key, member] : members) keys.push_back(key);
  if (choose) keys = choose(keys);
  double unpacked = 0;
  for (const std::string& key : keys) unpacked += static_cast<double>(members.at(key).size);
  CheckUnpackedSize(unpacked, size, label);

  // A compressed member cannot be read at random, so all go to one temporary file.
  const auto store = UnnamedFile(label);
  std::map<std::string, ArrayFile> arrays;
  for (const std::string& key : keys) {
    const std::string member_label = std::format("{} ('{}')", label, key);
    const int64_t begin = SizeOf(store.get());
    Unpack(zip.get(), members.at(key), store.get(), member_label);
    arrays.emplace(key, ArrayFile(store, member_label, begin, SizeOf(store.get())));
  }
  // An empty array beside others is a cache that holds nothing yet.
  if (!arrays.empty() && std::ranges::all_of(arrays | std::views::values, HasNoValues))
    RefuseEmpty(arrays.begin()->second, arrays.begin()->second.label_);
  return arrays;
}

Names ArrayFile::Keys(const InputFile& file) {
  Names found;
  Open(file.path, file.label, [&](const Names& keys) {
    found = keys;
    return Names{};
  });
  return found;
}

ArrayFile ArrayFile::OpenRaw(const InputFile& file, Type type, const Shape& row) {
  ArrayFile array(Own(std::fopen(file.path.c_str(), "rb"), file.label), file.label);
  const int64_t size = SizeOf(array.file_.get());
  if (BitsOf(type) < 8) throw InputError("{} cannot be read as {}", file.label, NameOf(type));
  const int64_t row_bytes = ElementCount(row) * BitsOf(type) / 8;
  if (size == 0 || row_bytes == 0 || size % row_bytes != 0) {
    throw InputError("{} has {} bytes, which is not a whole number of {} {} arrays of {} bytes",
                     file.label, size, NameOf(type), ShapeText(row), row_bytes);
  }
  array.type_ = type;
  array.shape_ = row;
  array.shape_.insert(array.shape_.begin(), size / row_bytes);
  return array;
}

ArrayFile::ArrayFile(std::shared_ptr<std::FILE> file, std::string label, int64_t begin, int64_t end)
    : ArrayFile(std::move(file), std::move(label)) {
  data_offset_ = begin;
  const auto take = [&](int64_t count) {
    if (count > end - data_offset_) throw InputError("{} is truncated", label_);
    std::string bytes(count, '\0');
    ReadAt(data_offset_, bytes);
    data_offset_ += count;
    return bytes;
  };
  const std::string magic = take(std::min(std::ssize(kMagic), end - begin));
  if (magic != kMagic) {
    throw InputError("{} is not a .npy or .npz file{}{}", label_, IsPickle(magic) ? ": " : "",
                     IsPickle(magic) ? kPickleAdvice : "");
  }
  const std::string length_bytes = take(take(2)[0] == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > kLongestArrayHeader) {
    throw InputError("{} is damaged: its header is over {} bytes", label_, kLongestArrayHeader);
  }
  const std::string header = take(length);

  const std::string_view descr = AfterKey(header, "descr");
  type_ = ParseType(descr, label_);
  big_endian_ = descr[1] == '>';
  shape_ = ParseShape(AfterKey(header, "shape"), label_);

  double bytes = BitsOf(type_) / 8.0;  // In floating point, since the sizes may overflow.
  for (const int64_t size : shape_) bytes *= static_cast<double>(std::max<int64_t>(size, 1));
  // The file's length does not bound the other sizes of an empty array.
  if (std::ranges::count(shape_, 0) > 0) {
    if (bytes > kLargestUnpacked) RefuseEmpty(*this, label_);
    return;
  }
  if (bytes > static_cast<double>(end - data_offset_)) {
    throw InputError("{} is truncated: shape {} needs {} bytes, and it has {}", label_,
                     ShapeText(shape_), bytes, end - data_offset_);
  }
  if (shape_.empty()) shape_ = {1};
  if (AfterKey(header, "fortran_order").starts_with("True")) RewriteRowMajor();
}

// A Fortran-order array spreads each row over the whole file. It is copied a block of rows at a
// time, so that memory does not grow with their number.
void ArrayFile::RewriteRowMajor() {
  constexpr int64_t kBlockBytes = 8 << 20;
  constexpr int64_t kLeastRead = 4096;
  const int64_t width = BitsOf(type_) / 8;
  const int64_t rows = shape_[0];
  const auto row_shape = std::span(shape_).subspan(1);
  const int64_t columns = ElementCount(row_shape);
  CheckSampleSize(columns, label_);
  const int64_t block_rows = std::max<int64_t>(1, kBlockBytes / (columns * width));
  const int64_t columns_per_read = std::max<int64_t>(1, kLeastRead / rows);

  auto copy = UnnamedFile(label_);
  std::string block;
  std::string stored;
  for (int64_t first = 0; first < rows; first += block_rows) {
    const int64_t count = std::min(block_rows, rows - first);
    block.resize(count * columns * width);
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t within_read = column % columns_per_read;
      if (within_read == 0) {
        stored.resize(((std::min(columns_per_read, columns - column) - 1) * rows + count) * width);
        ReadAt(data_offset_ + (column * rows + first) * width, stored);
      }
      const int64_t place = RowMajorPosition(column, row_shape);
      for (int64_t row = 0; row < count; ++row) {
        std::memcpy(&block[(row * columns + place) * width],
                    &stored[(within_read * rows + row) * width], width);
      }
    }
    Append(copy.get(), block, label_);
  }
  file_ = std::move(copy);
  data_offset_ = 0;
}

void ArrayFile::ReadAt(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), offset);
    if (count < 0) throw InputError("cannot read {}: {}", label_, std::strerror(errno));
    if (count == 0) throw InputError("{} is truncated", label_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

Tensor ArrayFile::Rows(int64_t first, int64_t count) const {
  Shape shape = shape_;
  shape[0] = count;
  const Tensor tensor(type_, shape);
  const int width = BitsOf(type_) / 8;
  const std::span<char> bytes = tensor.As<char>();
  ReadAt(data_offset_ + first * ElementCount(std::span(shape).subspan(1)) * width, bytes);
  for (size_t at = 0; big_endian_ && at < bytes.size(); at += width) {
    std::ranges::reverse(bytes.subspan(at, width));
  }
  if (type_ == Type::kBool) std::ranges::replace_if(bytes, std::identity{}, 1);
  return tensor;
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
