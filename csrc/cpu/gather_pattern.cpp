// Gathers the same slots from many planes, with a few bytes in each slot, as in `table[:, [2, 0]]`.
//
// The index is converted once into a pattern: the source's byte offsets for one or a few planes.
// For a uint8 table of three columns and the index [2, 0], a pattern of three planes is 2 0 5 3 8
// 6. Each step of the loop applies the pattern, and then advances by that many planes.
//
// If the planes of a step fit in a window of 32 bytes, a byte shuffle applies the pattern.
// Otherwise each run is loaded separately, and the runs are stored a vector at a time.
#include "cpu/gather_pattern.h"

#include "cpu/gather.h"

namespace ext::cpu {
namespace {

// The most offsets in a pattern, which must fit in L1 beside the data.
constexpr int64_t kMostPatternPlaces = 4096;

// A shuffle costs about as much as moving this many runs one by one.
constexpr int64_t kLeastRunsInWindow = 4;

// A pattern for separate loads is extended over planes to this length, to amortize the outer loop.
constexpr int64_t kLeastPacked = 128;

// Fills in the offsets of the runs of `planes` planes. False if an index is outside the array.
bool find_offsets(const PatternGather& gather, int64_t planes, uint32_t* offsets) {
  for (int64_t place = 0; place < gather.places; ++place) {
    const int64_t slot = gather.index[place];
    if (!is_slot(slot, gather.slots.size)) return false;
    offsets[place] = slot * gather.slots.stride;
  }
  for (int64_t i = gather.places; i < planes * gather.places; ++i) {
    offsets[i] = offsets[i - gather.places] + gather.planes.src_stride;
  }
  return true;
}

Axis steps_of(const Axis& planes, int64_t count, int64_t planes_in_step) {
  return {count, planes_in_step * planes.dst_stride, planes_in_step * planes.src_stride};
}

// This and pack_planes return how many planes they copied. `span` is the bytes in a source plane.
int64_t shuffle_planes(const PatternGather& gather, int64_t span) {
  const Axis planes = gather.planes;
  if (span > kWindowBytes || planes.src_stride == 0 || !loops<GatherLoops>().shuffle_window)
    return 0;
  const int64_t in_step =
      lesser((kWindowBytes - span) / planes.src_stride + 1, kWindowBytes / planes.dst_stride);
  if (in_step * gather.places < kLeastRunsInWindow) return 0;
  // A step reads and writes whole windows, so the last few planes are left out to stay in bounds.
  const int64_t left_out = divide_up(kWindowBytes, lesser(planes.src_stride, planes.dst_stride));
  const int64_t steps = (planes.size - left_out) / in_step;
  uint32_t offsets[kWindowBytes];
  if (steps < kLeastPatternSteps || !find_offsets(gather, in_step, offsets)) return 0;
  uint8_t picks[kWindowBytes] = {};
  for (int64_t i = 0, at = 0; i < in_step * gather.places; ++i) {
    for (int64_t byte = 0; byte < gather.run; ++byte) picks[at++] = offsets[i] + byte;
  }
  loops<GatherLoops>().shuffle_window(gather.dst, gather.src, steps_of(planes, steps, in_step),
                                      picks);
  return steps * in_step;
}

int64_t pack_planes(const PatternGather& gather, int64_t span) {
  const Axis planes = gather.planes;
  if (gather.run > 8 || !std::has_single_bit<uint64_t>(gather.run)) return 0;
  const int64_t in_step =
      lesser(divide_up(kLeastPacked, gather.places), planes.size / kLeastPatternSteps);
  if (in_step == 0) return 0;
  span += (in_step - 1) * planes.src_stride;
  uint32_t offsets[kMostPatternPlaces];
  if (span > UINT32_MAX || !find_offsets(gather, in_step, offsets)) return 0;
  const int64_t steps = planes.size / in_step, count = in_step * gather.places;
  loops<GatherLoops>().pack_words(gather.dst, gather.src, steps_of(planes, steps, in_step), offsets,
                                  count, gather.run);
  return steps * in_step;
}

// Cuts a long index into even pieces, and applies each piece's pattern to all planes in turn. A
// piece is longer than kLeastPacked, so each step is one plane and none is left over.
int64_t pack_in_pieces(const PatternGather& gather, int64_t span) {
  const int64_t pieces = divide_up(gather.places, kMostPatternPlaces);
  PatternGather piece = gather;
  for (int64_t done = 0, left = pieces; left > 0; done += piece.places, --left) {
    piece.places = (gather.places - done) / left;
    piece.dst = gather.dst + done * gather.run;
    piece.index.data = gather.index.data + done * gather.index.stride;
    if (pack_planes(piece, span) == 0) return 0;
  }
  return gather.planes.size;
}

}  // namespace

int64_t gather_by_pattern(const PatternGather& gather) {
  if (gather.planes.size < kLeastPatternSteps) return 0;
  const int64_t span = (gather.slots.size - 1) * gather.slots.stride + gather.run;
  if (gather.places > kMostPatternPlaces) return pack_in_pieces(gather, span);
  const int64_t shuffled = shuffle_planes(gather, span);
  return shuffled > 0 ? shuffled : pack_planes(gather, span);
}

}  // namespace ext::cpu
