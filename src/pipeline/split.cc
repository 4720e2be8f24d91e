#include "src/pipeline/split.h"

#include <algorithm>
#include <random>

#include "src/base/files.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

// With fewer samples, the spread that they show is itself too uncertain to bound a skewed loss.
constexpr int kSamplesForBound = 64;
// More calibration runs than this would neither be measured nor tighten a bound by much.
constexpr int kMostRunsRead = 4096;
// An eighth of --eval steers the search, and at least this many samples.
constexpr int kLeastSteeringSamples = 16;

// One run's inputs. It has several samples if the model has a fixed batch.
struct Feed {
  int position = 0;
  std::vector<size_t> hashes;  // One a sample.
};

std::vector<size_t> HashSamples(const Tensors& inputs, int batch) {
  std::vector<size_t> hashes(batch);
  for (const auto& [name, tensor] : inputs) {
    // An input without the batch's axis belongs to every sample.
    const bool batched = tensor.rank() > 0 && tensor.shape()[0] == batch;
    const size_t size = tensor.bytes().size() / (batched ? batch : 1);
    for (int i = 0; i < batch; ++i)
      hashes[i] = 31 * hashes[i] + std::hash<std::string_view>{}(
                                       tensor.bytes().substr(batched ? i * size : 0, size));
  }
  return hashes;
}

// The runs that bring a new sample, shuffled.
std::vector<Feed> DistinctFeeds(const Samples& samples, const Setting& setting) {
  std::vector<Feed> feeds(samples.size());
  setting.workers.For("Reading samples", samples.size(), [&](int i) {
    feeds[i] = {samples.Position(i), HashSamples(samples[i], samples.batch())};
  });
  std::set<size_t> seen;
  std::erase_if(feeds, [&](const Feed& feed) {
    const size_t before = seen.size();
    seen.insert(feed.hashes.begin(), feed.hashes.end());
    return seen.size() == before;
  });
  std::ranges::shuffle(feeds, std::mt19937(setting.seed));
  return feeds;
}

std::set<size_t> SamplesIn(std::span<const Feed> feeds) {
  std::set<size_t> hashes;
  for (const Feed& feed : feeds) hashes.insert(feed.hashes.begin(), feed.hashes.end());
  return hashes;
}

// A predicate for the runs that share a sample with these.
auto Overlaps(std::span<const Feed> feeds) {
  return [hashes = SamplesIn(feeds)](const Feed& feed) {
    return std::ranges::any_of(feed.hashes, [&](size_t hash) { return hashes.contains(hash); });
  };
}

std::vector<int> Positions(std::span<const Feed> feeds) {
  std::vector<int> positions(feeds.size());
  std::ranges::transform(feeds, positions.begin(), &Feed::position);
  return positions;
}

}  // namespace

SampleSplit SplitSamples(const Samples& calib, const std::optional<Samples>& eval,
                         bool has_accuracy_limit, const Setting& setting) {
  std::vector<Feed> pool = DistinctFeeds(
      calib.size() > kMostRunsRead ? calib.Shuffled(setting.seed).First(kMostRunsRead) : calib,
      setting);
  const int count = static_cast<int>(pool.size());
  // The first so many of the pool are held out: a quarter, but never the only run.
  int held = std::min(std::max(count / 4, 1), count - 1);
  std::vector<Feed> judged(pool.begin(), pool.begin() + std::max(held, 1));
  if (eval) {
    // A sample that is in both files goes to --eval, unless that would take most of --calib.
    judged = DistinctFeeds(*eval, setting);
    const int shared =
        count - static_cast<int>(std::ranges::stable_partition(pool, Overlaps(judged)).size());
    if (2 * shared <= count) held = shared;
  }

  SampleSplit split;
  const std::span<const Feed> kept = std::span(pool).subspan(held);
  const Samples rest = calib.At(Positions(kept));
  // Of the rest, a quarter checks what the others fit. A lone run has to do both.
  const int checks = std::clamp(rest.size() / 4, 1, setting.effort.most_check_runs);
  split.calibration = {rest.size() > 1 ? rest.Slice(checks, setting.effort.most_fit_runs) : rest,
                       rest.First(checks)};
  split.calibration_hash = HashBytes(Join(Positions(kept)));

  // A bound needs the spread between runs too, and so at least two.
  Evidence& evidence = split.evidence;
  evidence = {eval ? Evidence::kEval : Evidence::kHeldOut, 0,
              std::max(kSamplesForBound, calib.batch() + 1)};
  const auto was_seen = Overlaps(kept);
  if (std::ranges::all_of(judged, was_seen)) {
    evidence.source = Evidence::kCalibration;
  } else if (const size_t dropped = std::erase_if(judged, was_seen); dropped > 0 && eval) {
    split.warnings.push_back(std::format(
        "{} samples of --eval are calibrated on, so accuracy is measured on the other {}.",
        dropped * calib.batch(), SamplesIn(judged).size()));
  }
  split.held_out = eval.value_or(calib).At(Positions(judged));
  split.like_calibration = !eval || 2 * held >= std::ssize(judged);
  evidence.samples = static_cast<int>(SamplesIn(judged).size());
  if (!has_accuracy_limit) return split;

  const int steering =
      std::max((kLeastSteeringSamples - 1) / calib.batch() + 1, split.held_out.size() / 8);
  if (eval && evidence.samples - steering * calib.batch() >= evidence.samples_for_bound)
    split.steering_runs = steering;
  if (evidence.is_estimate()) {
    split.warnings.push_back(
        std::format("the accuracy limit is held against an estimate, with a margin of at most 1 "
                    "dB. A bound needs {} distinct samples that no fit has seen, and there are {}: "
                    "give that many with --eval, or {} with --calib.",
                    evidence.samples_for_bound,
                    evidence.source == Evidence::kCalibration ? 0 : evidence.samples,
                    4 * RoundUp(evidence.samples_for_bound, calib.batch())));
  }
  return split;
}

}  // namespace quantplan
