#include "src/data/label_table.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "src/base/errors.h"
#include "src/data/file_kind.h"
#include "src/data/words.h"

namespace quantplan {
namespace {

using TableRows = std::vector<TableRow>;

// Columns past these are not searched for labels or names, which bounds the time.
constexpr size_t kWidestSearch = 64;
constexpr size_t kMostTitleRows = 10;

std::string Letters(std::string_view heading) {
  std::string letters = LowerCase(heading);
  std::erase_if(letters, [](char c) { return c < 'a' || c > 'z'; });
  return letters;
}

bool HeadsLabels(std::string_view heading) {
  static const std::set<std::string> kHeadings = {
      "category", "categoryid", "class",  "classid", "classidx", "classindex", "groundtruth",
      "label",    "labelid",    "labels", "target",  "targets",  "truelabel",  "ytrue"};
  return kHeadings.contains(Letters(heading)) || LowerCase(heading) == "y";
}

bool HeadsSampleNumbers(std::string_view heading) {
  static const std::set<std::string> kHeadings = {"", "id", "idx", "imageid", "index", "sample"};
  return kHeadings.contains(Letters(heading));
}

// Finds a sample by its path, by a longer path that ends with that, or by its bare name.
class SampleFinder {
 public:
  explicit SampleFinder(const Names& files) {
    for (int i = 0; i < std::ssize(files); ++i) {
      const std::filesystem::path path = files[i];
      paths_[files[i]] = i;
      for (const std::string name : {path.filename(), path.stem()}) {
        const auto [entry, added] = bare_names_.emplace(name, i);
        if (!added && entry->second != i) entry->second = -1;
      }
    }
  }

  // -1 if the cell names no sample, or several.
  int operator()(std::string_view cell) const {
    if (cell.size() > PATH_MAX) return -1;
    std::string path(cell);
    std::ranges::replace(path, '\\', '/');
    for (size_t at = 0;; ++at) {
      if (const auto found = paths_.find(path.substr(at)); found != paths_.end()) {
        return found->second;
      }
      if (at = path.find('/', at); at == std::string::npos) break;
    }
    const auto found = bare_names_.find(path);
    return found == bare_names_.end() ? -1 : found->second;
  }

 private:
  std::map<std::string, int> paths_;
  std::map<std::string, int> bare_names_;
};

class LabelTable {
 public:
  LabelTable(TableRows rows, const Samples::Origin& data, const std::string& label)
      : rows_(std::move(rows)), data_(data), label_(label), find_(data.files) {
    TakeHeader();
    if (rows_.size() == 1 && data.samples > 1 && header_.cells.size() < 2) StandRowOnEnd();
    for (const TableRow& row : rows_) width_ = std::max(width_, row.cells.size());
    width_ = std::min(width_, kWidestSearch);
    names_ = NameColumn();
  }

  [[nodiscard]] TableLabels Read() const {
    const std::optional<size_t> column = LabelColumn();
    if (!names_) CheckOrder(column);
    Ints labels(names_ ? data_.files.size() : rows_.size(), -1);
    for (size_t r = 0; r < rows_.size(); ++r) {
      const TableRow& row = rows_[r];
      const int64_t sample = names_ ? find_(row.Cell(*names_)) : static_cast<int64_t>(r);
      if (sample < 0) continue;
      const int64_t value = column ? LabelAt(row, *column) : *HotClassOf(row);
      if (labels[sample] >= 0 && labels[sample] != value) {
        throw InputError("{}, line {}: {} has the label {}, but {} on an earlier line", label_,
                         row.line, data_.files[sample], value, labels[sample]);
      }
      labels[sample] = value;
    }
    if (const auto missing = std::ranges::find(labels, -1); missing != labels.end()) {
      throw InputError("{} has no label for {} in {}", label_,
                       data_.files[missing - labels.begin()], data_.label);
    }
    return {labels, names_.has_value()};
  }

 private:
  // The header is the row that heads the labels, or else the last of the first rows with no number.
  void TakeHeader() {
    const auto has_number = [](const TableRow& row) {
      return std::ranges::any_of(row.cells, [](auto& cell) { return ParseReal(cell).has_value(); });
    };
    size_t body = 0;
    for (size_t r = 0; r < std::min(rows_.size(), kMostTitleRows); ++r) {
      if (has_number(rows_[r])) continue;
      const bool heads = std::ranges::any_of(rows_[r].cells, HeadsLabels);
      if (heads || r == body) body = r + 1;
      if (heads && rows_[r].cells.size() > 1) break;
    }
    // pandas heads its index with nothing, and an unnamed column with 0.
    if (!rows_.empty() && rows_[0].cells == Names{"", "0"}) body = 1;
    if (body == rows_.size() || body == kMostTitleRows) {
      throw InputError("{} has no class numbers{}", label_,
                       body > 1 ? ": labels are numbers, counted from 0, not names" : "");
    }
    if (body > 0) header_ = rows_[body - 1];
    rows_.erase(rows_.begin(), rows_.begin() + static_cast<int64_t>(body));
  }

  void StandRowOnEnd() {
    const TableRow row = rows_[0];
    rows_.clear();
    for (const std::string& cell : row.cells) rows_.push_back({row.line, {cell}});
  }

  // A number may name a file too, so a column of numbers must name every one.
  [[nodiscard]] std::optional<size_t> NameColumn() const {
    if (data_.files.empty() || width_ < 2) return {};
    std::optional<size_t> best;
    size_t most_named = 0;
    for (size_t column = 0; column < width_; ++column) {
      if (HeadsLabels(header_.Cell(column))) continue;
      std::set<int> named;
      for (const TableRow& row : rows_) named.insert(find_(row.Cell(column)));
      named.erase(-1);
      const std::string_view first = rows_[0].Cell(column);
      if (ParseReal(first) && named.size() < data_.files.size()) continue;
      const bool looks_like_names = KindBySuffix(first) != FileKind::kOther;
      if (named.size() > most_named || (!best && looks_like_names)) {
        best = column;
        most_named = named.size();
      }
    }
    return best;
  }

  // Empty unless every cell is a whole number.
  [[nodiscard]] Ints CountsIn(size_t column) const {
    Ints counts;
    for (const TableRow& row : rows_) {
      const std::optional<int64_t> count = ParseCount(row.Cell(column));
      if (!count) return {};
      counts.push_back(*count);
    }
    return counts;
  }

  static bool CountsUp(const Ints& counts) {
    return !counts.empty() && counts[0] <= 1 &&
           std::ranges::equal(counts, std::views::iota(counts[0], counts[0] + std::ssize(counts)));
  }

  // A header with more cells than the rows heads empty columns, unless it is a phrase such as
  // "true label" above a single one.
  [[nodiscard]] bool HeaderNamesColumns() const {
    if (header_.cells.size() <= width_) return header_.cells.size() == width_;
    return !header_.is_split_at_spaces || HeadsSampleNumbers(header_.Cell(0));
  }

  [[nodiscard]] bool NumbersTheRows(size_t column) const {
    return column == 0 && !header_.cells.empty() && HeadsSampleNumbers(header_.Cell(0)) &&
           CountsUp(CountsIn(0));
  }

  // Nothing if the rows are one-hot.
  [[nodiscard]] std::optional<size_t> LabelColumn() const {
    std::vector<size_t> numeric;
    for (size_t column = 0; column < width_; ++column) {
      const auto number = [&](const TableRow& row) { return ParseReal(row.Cell(column)); };
      if (column != names_ &&
          std::ranges::any_of(rows_, [&](auto& row) { return !!number(row); })) {
        numeric.push_back(column);
      }
    }
    std::vector<size_t> columns = numeric;
    std::erase_if(columns, [&](size_t column) { return !HeadsLabels(header_.Cell(column)); });
    const auto heading = std::ranges::find_if(header_.cells, HeadsLabels);
    if (columns.empty() && heading != header_.cells.end() && HeaderNamesColumns()) {
      return heading - header_.cells.begin();
    }
    if (columns.empty()) {
      const auto hot = [&](const TableRow& row) { return HotClassOf(row).has_value(); };
      if (numeric.size() > 1 && std::ranges::all_of(rows_, hot)) return {};
      columns = numeric;
      // A first column that numbers the rows.
      if (columns.size() > 1 && CountsUp(CountsIn(columns[0]))) columns.erase(columns.begin());
    }
    if (columns.size() == 1 && !NumbersTheRows(columns[0])) return columns[0];
    throw InputError(
        "{}, line {}: cannot tell which column holds the class numbers: head it, and "
        "no other, with 'label'",
        label_, rows_[0].line);
  }

  // Rows that number the samples out of order may be meant by their numbers or by their places.
  void CheckOrder(std::optional<size_t> labels) const {
    for (size_t column = 0; column < std::min(width_, header_.cells.size()); ++column) {
      if (column == labels || !HeadsSampleNumbers(header_.Cell(column))) continue;
      Ints numbers = CountsIn(column);
      if (CountsUp(numbers)) continue;
      std::ranges::sort(numbers);
      if (!CountsUp(numbers)) continue;
      throw InputError("{} numbers its rows out of order in column {}: sort by it, or remove it",
                       label_, column + 1);
    }
  }

  [[nodiscard]] std::optional<int64_t> HotClassOf(const TableRow& row) const {
    if (row.cells.size() != rows_[0].cells.size()) return {};
    std::vector<double> values;
    for (size_t column = 0; column < row.cells.size(); ++column) {
      if (column != names_) values.push_back(ParseReal(row.cells[column]).value_or(-1));
    }
    return HotClass(values);
  }

  [[nodiscard]] int64_t LabelAt(const TableRow& row, size_t column) const {
    const std::string_view cell = row.Cell(column);
    if (cell.empty()) {
      throw InputError("{}, line {}: there is no label in column {}", label_, row.line, column + 1);
    }
    if (const std::optional<int64_t> value = ParseCount(cell)) {
      if (*value == 0 || !cell.ends_with(".000")) return *value;
      throw InputError("{}, line {}: the label '{}' may be {} or {}000: write it without the point",
                       label_, row.line, cell, *value, *value);
    }
    throw InputError("{}, line {}: the label '{:.40}' is not a class number, counted from 0",
                     label_, row.line, cell);
  }

  TableRows rows_;
  const Samples::Origin& data_;
  const std::string& label_;
  SampleFinder find_;
  TableRow header_;
  size_t width_ = 0;
  std::optional<size_t> names_;
};

}  // namespace

TableLabels LabelsOfTable(TableRows rows, const Samples::Origin& data, const std::string& label) {
  return LabelTable(std::move(rows), data, label).Read();
}

std::optional<int64_t> HotClass(std::span<const double> row) {
  const auto top = std::ranges::max_element(row);
  const bool shares = std::ranges::all_of(row, [](double value) { return value >= 0; }) &&
                      std::abs(std::reduce(row.begin(), row.end()) - 1) < 0.01;
  if (!shares || std::ranges::count(row, *top) > 1) return {};
  return top - row.begin();
}

}  // namespace quantplan
