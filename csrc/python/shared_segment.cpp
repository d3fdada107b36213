#include "python/shared_segment.h"

#include <c10/core/CPUAllocator.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "ops/support/memory.h"
#include "python/collation.h"

namespace ext::python::collation {
namespace {

// A leaf is copied out on arrival if it is this small, or this many times smaller than its segment.
// The copy is cheap, and otherwise keeping a label would keep the images of its batch.
constexpr int64_t kMostBytesAlwaysCopied = 64 << 10, kSmallerToCopy = 8;

int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

void check_call(bool has_succeeded) {
  if (!has_succeeded) throw std::system_error(errno, std::generic_category());
}

uint64_t count_forks() {
  static std::atomic<uint64_t> forks;
  [[maybe_unused]] static const int registered = pthread_atfork([] { ++forks; }, nullptr, nullptr);
  return forks;
}

// What keeps a leaf's memory alive.
using Owner = std::shared_ptr<void>;

void release_owner(void* owner) {
  delete static_cast<Owner*>(owner);
}

// PyTorch gives a storage new memory when it moves it to shared memory, as sending it to another
// process does. A NumPy array or a DLPack capsule still points to the old memory then. So the
// storage itself keeps the owner too, and not only its DataPtr.
class LeafStorage final : public c10::StorageImpl {
 public:
  LeafStorage(void* data, int64_t nbytes, Owner owner, Lease* lease)
      : StorageImpl(use_byte_size_t(), nbytes,
                    at::DataPtr(data, new Owner(owner), release_owner, at::kCPU),
                    c10::GetCPUAllocator(), /*resizable=*/true),
        lease(lease),
        owner_(std::move(owner)) {}

  void release_resources() override {
    StorageImpl::release_resources();
    owner_.reset();
  }

  Lease* const lease;  // null unless it is the owner

 private:
  Owner owner_;
};

c10::Storage make_leaf(void* data, int64_t nbytes, Owner owner, Lease* lease = nullptr) {
  return c10::Storage(c10::make_intrusive<LeafStorage>(data, nbytes, std::move(owner), lease));
}

}  // namespace

std::shared_ptr<Segment> Segment::create(int64_t least_capacity) {
  static std::atomic<int64_t> created;
  std::shared_ptr<Segment> segment(new Segment);
  segment->id_ = ++created;
  segment->size_ = round_up(sizeof(Header) + least_capacity, getpagesize());
  // A memfd file takes no room in /dev/shm, and has no name that a killed worker could leave.
  const int file = segment->descriptor_ = memfd_create("torch_ext", MFD_CLOEXEC);
  check_call(file >= 0);
  // Reserving the pages makes a lack of memory an error here, and not a SIGBUS at the first write.
  while ((errno = posix_fallocate(file, 0, segment->size_)) != 0) check_call(errno == EINTR);
  segment->map_file(file);
  return segment;
}

std::shared_ptr<Segment> Segment::map(int descriptor) {
  struct stat status;
  check_call(fstat(descriptor, &status) == 0);
  std::shared_ptr<Segment> segment(new Segment);
  segment->size_ = status.st_size;
  segment->map_file(descriptor);
  return segment;
}

void Segment::map_file(int descriptor) {
  // Mapping all pages at once is quicker than a page fault for each.
  void* const base =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, 0);
  check_call(base != MAP_FAILED);
  base_ = base;
}

Segment::~Segment() {
  if (base_) munmap(base_, size_);
  if (descriptor_ >= 0) close(descriptor_);
}

void Segment::retire() {
  header().is_retired = true;
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

c10::Storage Segment::receive(const Place& place, int64_t begin, int64_t end) {
  const auto hold = std::make_shared<Hold>(shared_from_this(), header().received);
  TORCH_CHECK(place.generation == header().generation && header().in_flight > 0, kOp,
              ": a batch from a worker can be unpickled only once");
  --header().in_flight;
  if (std::exchange(arrived_generation_, place.generation) != place.generation) arrived_.clear();

  char* const source = data() + place.offset;
  bool is_copied = place.is_copied;
  if (const auto earlier = arrived_.find(place.offset); earlier != arrived_.end()) {
    // A worker may send the rows of a leaf one by one. They share the first copy, unless either
    // process has changed this row since. A large leaf is then used where it lies, so that it is
    // not copied again for each row.
    c10::Storage storage(earlier->second.lock());
    if (storage && is_leaf(storage)) {
      const char* const bytes = static_cast<const char*>(storage.data());
      if (bytes == source || std::memcmp(bytes + begin, source + begin, end - begin) == 0) {
        return storage;
      }
    }
    is_copied = !storage && place.nbytes <= kMostBytesAlwaysCopied;
  }
  c10::Storage storage =
      is_copied ? allocate_private_leaf(place.nbytes) : make_leaf(source, place.nbytes, hold);
  if (is_copied) std::memcpy(storage.mutable_data(), source, place.nbytes);
  arrived_.insert_or_assign(place.offset, storage.getWeakStorageImpl());
  return storage;
}

Hold::Hold(std::shared_ptr<Segment> segment, std::atomic<int64_t>& count)
    : segment_(std::move(segment)),
      count_(count),
      process_(getpid()),
      forks_before_(count_forks()) {
  ++count_;
}

Hold::~Hold() {
  if (is_inherited()) return;
  // A forked child has the same tensors, and nothing tells when it has finished with them.
  if (count_forks() != forks_before_) segment_->header().is_retired = true;
  --count_;
}

bool Hold::is_inherited() const {
  return getpid() != process_;
}

Lease::Lease(const std::shared_ptr<Segment>& segment) : hold(segment, segment->header().leases) {
  ++segment->header().generation;
}

std::optional<c10::Storage> Lease::allocate(int64_t nbytes) {
  const int64_t offset = round_up(used_, alignof(Segment::Header));
  if (nbytes > hold.segment().capacity() - offset) return std::nullopt;
  used_ = offset + nbytes;
  return make_leaf(hold.segment().data() + offset, nbytes, shared_from_this(), this);
}

Place Lease::send(const c10::Storage& storage) {
  Segment& segment = hold.segment();
  ++segment.header().in_flight;
  const int64_t nbytes = storage.nbytes(), capacity = segment.capacity();
  // A batch that fills less than half of its segment would waste the rest for as long as it is
  // kept.
  const bool is_copied = nbytes <= kMostBytesAlwaysCopied || nbytes <= capacity / kSmallerToCopy ||
                         used_ < capacity / 2;
  return {segment.header().generation, static_cast<const char*>(storage.data()) - segment.data(),
          nbytes, is_copied};
}

c10::Storage allocate_private_leaf(int64_t nbytes) {
  const auto bytes = std::make_shared<at::Tensor>(allocate(kOp, nbytes, at::kByte, at::kCPU));
  return make_leaf(bytes->mutable_data_ptr(), nbytes, bytes);
}

bool is_leaf(const c10::Storage& storage) {
  return dynamic_cast<const LeafStorage*>(storage.unsafeGetStorageImpl()) &&
         storage.data_ptr().get_deleter() == release_owner;
}

Lease* lease_of(const c10::Storage& leaf) {
  Lease* const lease = static_cast<const LeafStorage*>(leaf.unsafeGetStorageImpl())->lease;
  return lease && !lease->hold.is_inherited() ? lease : nullptr;
}

}  // namespace ext::python::collation
