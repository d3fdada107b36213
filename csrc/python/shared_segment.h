// Shared memory that a DataLoader worker writes one batch after another into.
//
// A segment is a memfd file that the worker and the loader each map once. Its header counts who
// uses the current batch, and every use passes from one count to the next:
//
//     leases            ->  in_flight             ->  received
//     (worker's tensors)    (pickled tensors)         (loader's tensors)
//
// The next count rises before the previous one falls. So a worker that reads three zeros, in that
// order, knows that it can overwrite the segment. torch_ext/collation/transport chooses the
// segments, and passes their file descriptors to the loader.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>
#include <optional>
#include <unordered_map>

namespace ext::python::collation {

// Where the storage of a leaf lies in its segment.
struct Place {
  int64_t generation, offset, nbytes;
  bool is_copied;  // whether the loader copies it out, and so does not keep the segment in use
};

// Every method needs the GIL, apart from the two that make a segment.
class Segment : public std::enable_shared_from_this<Segment> {
 public:
  // These two throw std::system_error. `map` does not keep the descriptor.
  static std::shared_ptr<Segment> create(int64_t least_capacity);
  static std::shared_ptr<Segment> map(int descriptor);
  ~Segment();

  int64_t id() const { return id_; }  // unique within the process that created it
  int descriptor() const { return descriptor_; }
  int64_t capacity() const { return size_ - sizeof(Header); }

  bool is_leased() const { return header().leases > 0; }
  bool is_on_its_way() const { return is_leased() || header().in_flight > 0; }
  bool is_free() const { return !is_on_its_way() && header().received == 0 && !is_retired(); }

  // A retired segment is never written again. Its memory lasts as long as the tensors in it.
  bool is_retired() const { return header().is_retired; }
  void retire();

  // Returns the storage of a tensor that was sent. The tensor reads bytes [begin, end) of it.
  c10::Storage receive(const Place& place, int64_t begin, int64_t end);

 private:
  friend class Hold;
  friend class Lease;

  struct alignas(64) Header {  // aligned as PyTorch's CPU allocator aligns tensors
    std::atomic<int64_t> leases, in_flight, received;
    std::atomic<int64_t> generation;  // counts the batches
    std::atomic<bool> is_retired;
  };

  Segment() = default;
  void map_file(int descriptor);
  Header& header() const { return *static_cast<Header*>(base_); }
  char* data() const { return static_cast<char*>(base_) + sizeof(Header); }

  void* base_ = nullptr;
  int64_t size_ = 0, id_ = 0;
  int descriptor_ = -1;

  // The storages that have arrived for the current batch, by offset, so that views share them.
  std::unordered_map<int64_t, c10::weak_intrusive_ptr<c10::StorageImpl>> arrived_;
  int64_t arrived_generation_ = 0;
};

// Raises one of a segment's counts while it lives. It may be destroyed on any thread.
class Hold {
 public:
  Hold(std::shared_ptr<Segment> segment, std::atomic<int64_t>& count);
  Hold(const Hold&) = delete;
  ~Hold();

  Segment& segment() const { return *segment_; }
  bool is_inherited() const;  // whether this process is a forked child of the one that holds it

 private:
  std::shared_ptr<Segment> segment_;
  std::atomic<int64_t>& count_;
  int process_;
  uint64_t forks_before_;
};

// A worker's use of a free segment for one batch. It lasts as long as any storage of that batch.
class Lease : public std::enable_shared_from_this<Lease> {
 public:
  explicit Lease(const std::shared_ptr<Segment>& segment);

  // Returns an uninitialised storage, or nullopt if the segment has no room for it.
  std::optional<c10::Storage> allocate(int64_t nbytes);

  // Keeps the segment in use until the loader has received this storage of the lease.
  Place send(const c10::Storage& storage);

  const Hold hold;

 private:
  int64_t used_ = 0;
};

// A leaf's storage in ordinary memory. It is copied into a segment if it is sent.
c10::Storage allocate_private_leaf(int64_t nbytes);

// Whether the storage has the memory that a function of this file gave it.
bool is_leaf(const c10::Storage& storage);

// The lease in which a leaf's storage lies, if this process can send it from there, or else null.
Lease* lease_of(const c10::Storage& leaf);

}  // namespace ext::python::collation
