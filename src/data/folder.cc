#include "src/data/folder.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "src/data/limits.h"
#include "src/data/words.h"

namespace quantplan {
namespace {
namespace fs = std::filesystem;

// What operating systems leave behind, and the notes and labels that come with a data set.
bool IsStray(const fs::path& name, bool folder) {
  static const std::set<std::string> kLitter = {"__macosx",    "@eadir",      "thumbs.db",
                                                "ehthumbs.db", "desktop.ini", "icon\r"};
  static const std::set<std::string> kNoteSuffixes = {".csv", ".json", ".md",   ".tsv",
                                                      ".txt", ".xml",  ".yaml", ".yml"};
  static const std::set<std::string> kNotes = {"labels.npy", "labels.npz", "license", "readme"};
  const fs::path lower = LowerCase(name.string());
  if (lower.string().starts_with('.') || kLitter.contains(lower)) return true;
  return !folder && (kNotes.contains(lower) || kNoteSuffixes.contains(lower.extension()));
}

struct Contents {
  std::map<FileKind, Names> files;
  Names top_folders;
};

Contents Walk(const InputFile& folder) {
  Contents contents;
  int64_t entries = 0;
  for (fs::recursive_directory_iterator entry(folder.path,
                                              fs::directory_options::follow_directory_symlink);
       entry != fs::end(entry); ++entry) {
    if (++entries > kMostFiles) {
      throw InputError("{} has more than {} files: give a part of it", folder.label, kMostFiles);
    }
    if (IsStray(entry->path().filename(), entry->is_directory())) {
      entry.disable_recursion_pending();
      continue;
    }
    const std::string name = entry->path().lexically_relative(folder.path);
    if (!entry->is_directory()) {
      FileKind kind = KindBySuffix(name);
      if (kind == FileKind::kOther && entry->is_regular_file()) kind = KindOf({entry->path()});
      contents.files[kind].push_back(name);
    } else if (entry.depth() == 0) {
      contents.top_folders.push_back(name);
    } else if (entry.depth() >= kDeepestFolder) {
      throw InputError("{} has folders more than {} deep, or a link to itself: {}", folder.label,
                       kDeepestFolder, name);
    }
  }
  return contents;
}

bool IsClassNumber(const std::string& name) {
  return name.size() < 7 && name.find_first_not_of("0123456789") == std::string::npos;
}

// Folders named by numbers are those classes. Others count in the order of their names' bytes, as
// torchvision and Keras number them.
void NumberClasses(Names folders, SampleFiles& files) {
  const bool numbered = std::ranges::all_of(folders, IsClassNumber);
  const auto loose = [](const std::string& name) { return name.find('/') == std::string::npos; };
  if (folders.size() < 2 || std::ranges::any_of(files.names, loose)) return;
  std::ranges::sort(folders);
  for (const std::string& name : files.names) {
    const std::string folder = name.substr(0, name.find('/'));
    files.classes.push_back(numbered ? std::stoi(folder)
                                     : std::ranges::lower_bound(folders, folder) - folders.begin());
  }
  if (!numbered) files.named_classes = static_cast<int>(folders.size());
}

}  // namespace

SampleFiles ListSamples(const InputFile& folder) {
  Contents contents;
  try {
    contents = Walk(folder);
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot read {}: {}", folder.label, error.code().message());
  }
  SampleFiles files{.folder = folder};
  for (const auto& [kind, names] : contents.files) {
    if (kind == FileKind::kOther || names.size() < files.names.size()) continue;
    files.kind = kind;
    files.names = names;
  }
  Names others;
  for (const auto& [kind, names] : contents.files) {
    if (kind != files.kind || files.names.empty()) {
      others.insert(others.end(), names.begin(), names.end());
    }
  }
  if (files.names.empty()) {
    throw InputError("{} has no .npy, .npz, .bin, PNG, JPEG or WAV file{}", folder.label,
                     others.empty() ? "" : ", only others such as " + std::ranges::min(others));
  }
  if (!others.empty()) {
    files.warnings.push_back(
        std::format("in {}, {} file{} of another kind than the samples {} passed over, such as {}.",
                    folder.label, others.size(), others.size() > 1 ? "s" : "",
                    others.size() > 1 ? "are" : "is", std::ranges::min(others)));
  }
  std::ranges::sort(files.names, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  NumberClasses(contents.top_folders, files);
  return files;
}

}  // namespace quantplan
