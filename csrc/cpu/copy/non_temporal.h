// Non-temporal stores, for outputs that would have left the cache before anything reads them. An
// ordinary store first reads its line from memory, and these do not.
#pragma once

#include "cpu/copy/loops.h"

namespace ext::cpu {

// Non-temporal stores are weakly ordered. The fence at the end of this object's scope makes them
// visible to other threads.
struct StoreFence {
  ~StoreFence() {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
  }
};

// How many bytes a loop writes to a buffer before they are stored to the output. With a larger
// buffer, loads and stores would overlap less.
inline constexpr int64_t kNonTemporalChunkBytes = 1024;

// Writes items [begin, end) of the array at `out`. For each chunk, make(buffer, first, count)
// computes the items in a buffer, which is copied out. `width` is a power of two up to 64.
template <class Make>
void write_non_temporal(char* out, int64_t width, int64_t begin, int64_t end, const Make& make) {
  const StoreFence fence;
  alignas(kCacheLine) char buffer[kNonTemporalChunkBytes];
  for (const int64_t chunk = sizeof(buffer) / width; begin < end; begin += chunk) {
    const int64_t count = lesser(chunk, end - begin);
    make(buffer, begin, count);
    loops<CopyLoops>().copy_non_temporal(out + begin * width, buffer, count * width);
  }
}

}  // namespace ext::cpu
