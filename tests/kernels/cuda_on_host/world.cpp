#include "world.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>

namespace {

constexpr int64_t kFarStride = int64_t{1} << 32, kPage = 1 << 16;

}  // namespace

World::~World() {
  for (const Region& region : filled_) {
    ASAN_UNPOISON_MEMORY_REGION(region.data + region.bytes, region.is_mapped * kPage);
  }
  for (const Region& region : owned_) {
    region.is_mapped ? void(munmap(region.data, region.bytes)) : std::free(region.data);
  }
}

int64_t World::magnitude(int64_t most) {
  const int64_t power = int64_t{1} << between(0, std::bit_width<uint64_t>(most) - 1);
  return one_in(3) ? power : between(power, std::min(2 * power, most));
}

Sizes World::sizes(int64_t elements, int most_dims) {
  Sizes result;
  for (int64_t dims = between(1, most_dims); dims > 1 && elements > 3; --dims) {
    const int64_t size = most_dims > 4 ? between(2, 3) : 1 + magnitude(elements / 2 - 1);
    result.push_back(size > 2 && one_in(2) ? size - 1 : size);
    elements /= result.back();
  }
  if (elements > 1) result.push_back(elements);
  std::shuffle(result.begin(), result.end(), random_);
  return result;
}

Layout World::dense_layout(const Sizes& sizes, int64_t width) const {
  Layout layout{Sizes(sizes.size())};
  for (int d = sizes.size() - 1; d >= 0; width *= sizes[d--]) layout.strides[d] = width;
  return layout;
}

Layout World::any_layout(const Sizes& sizes, int64_t width, bool written) {
  std::vector<int> inner_first(sizes.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (one_in(2)) std::shuffle(inner_first.begin(), inner_first.end(), random_);
  Layout layout{Sizes(sizes.size())};
  int64_t stride = width * (one_in(8) ? between(2, 3) : 1);
  for (const int d : inner_first) {
    if (!written && one_in(12)) continue;  // expanded
    layout.strides[d] = stride;
    stride *= sizes[d] + (one_in(5) ? magnitude(std::min<int64_t>(sizes[d] + 1, 16)) : 0);
  }
  if (has_far_dims && !sizes.empty() && sizes[inner_first.back()] <= 40 && one_in(3)) {
    layout.far_dim = inner_first.back();
    layout.strides[layout.far_dim] += kFarStride;
  }
  return layout;
}

char* World::allocate(const Sizes& sizes, int64_t width, const Layout& layout, int64_t shift) {
  size_t bytes = product(sizes) ? width : 0;
  for (size_t d = 0; d < sizes.size() && bytes; ++d) {
    if (static_cast<int>(d) != layout.far_dim) bytes += (sizes[d] - 1) * layout.strides[d];
  }
  if (layout.far_dim < 0) {
    void* block;
    if (posix_memalign(&block, 256, shift + bytes) != 0) throw std::bad_alloc();
    char* const data = static_cast<char*>(block);
    owned_.push_back({data, shift + bytes, false});
    ASAN_POISON_MEMORY_REGION(data, shift);
    fill({data + shift, bytes, false});
    return data + shift;
  }
  // Only the pages under each index of the far dim exist.
  const int64_t count = sizes[layout.far_dim], stride = layout.strides[layout.far_dim];
  const size_t reserved = count * stride + kFarStride;
  void* const block =
      mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) throw std::bad_alloc();
  owned_.push_back({static_cast<char*>(block), reserved, true});
  char* const data = static_cast<char*>(block) + kPage + shift;
  for (int64_t i = 0; i < count; ++i) {
    char* const first = data + i * stride;
    mprotect(first - reinterpret_cast<uintptr_t>(first) % kPage, bytes + kPage,
             PROT_READ | PROT_WRITE);
    ASAN_POISON_MEMORY_REGION(first + bytes, kPage);
    fill({first, bytes, true});
  }
  return data;
}

void World::fill(Region region) {
  filled_.push_back(region);
  uint64_t state = random_();
  for (size_t i = 0; i < region.bytes; i += 4) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const uint32_t word = state >> 32;
    i + 4 <= region.bytes ? std::memcpy(region.data + i, &word, 4)
                          : std::memcpy(region.data + i, &word, region.bytes - i);
  }
}

bool World::has_same_bytes_as(const World& other) const {
  return std::ranges::equal(filled_, other.filled_, [](const Region& a, const Region& b) {
    return a.bytes == b.bytes && std::memcmp(a.data, b.data, a.bytes) == 0;
  });
}

ext::Shape to_shape(const Sizes& sizes) {
  ext::Shape shape{static_cast<int>(sizes.size()), {}};
  std::ranges::copy(sizes, shape.sizes);
  return shape;
}

int64_t product(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

Sizes without(Sizes values, int dim) {
  values.erase(values.begin() + dim);
  return values;
}
