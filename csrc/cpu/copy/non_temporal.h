// Non-temporal stores, for outputs that would have left the cache before anything reads them. An
// ordinary store first reads its line from memory, and these do not.
#pragma once

#include "cpu/copy/loops.h"

namespace ext::cpu {

// Makes the non-temporal stores of its scope visible to other threads, which nothing else promises.
struct StoreFence {
  ~StoreFence() {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
  }
};

// What a loop writes to a buffer before that is stored. With more, loads and stores overlap less.
inline constexpr int64_t kNonTemporalChunkBytes = 1024;

// Has make(buffer, first, count) write items [begin, end) a chunk at a time, and stores each in
// `out`, which is item 0. An item has a power of two of bytes, up to a cache line.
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
