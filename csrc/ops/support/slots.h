// The checks and the planning of every operator that reads or writes slots of an array. A slot is
// one position along the indexed dim, and a row is one position along dim 0.
#pragma once

#include <ATen/core/DimVector.h>

#include <string>

#include "ops/support/checks.h"
#include "ops/support/memory.h"
#include "plans/gather.h"

namespace ext {

// Which index an operator takes. The shapes are those for an array [rows, slots, width] and dim 1.
enum class Indexing {
  kOneSlot,        // array_read, array_write: one element; the value is [rows, width]
  kOneSlotPerRow,  // array_read_rows, array_write_rows: [rows]; the value is [rows, width]
  kManySlots,      // array_gather, array_scatter: [n] or [rows, n]; the values are [rows, n, width]
  kAnyRankOnDim0,  // array_gather: like kManySlots, but along dim 0 the index may have any rank
};

// Each runs a whole operator: checks, plan and kernel. A write changes nothing if it raises.
at::Tensor read_slots(const char* op, Indexing indexing, const at::Tensor& array,
                      const at::Tensor& index, int64_t dim, std::string_view out_of_range);
void write_slots(const char* op, Indexing indexing, at::Tensor& array, const at::Tensor& index,
                 const at::Tensor& values, int64_t dim, std::string_view out_of_range,
                 bool assume_unique);

bool holds_one_index(const at::Tensor& tensor);

// Checks everything about a tensor that will be written into `array`, except its shape.
void check_like_array(const char* op, ArgName arg, const at::Tensor& value,
                      const at::Tensor& array);

// The slots that one call selects. Every form of index is treated as [rows, places], where a place
// is a position within a row of the index. An index for the whole array has one row, into which it
// is flattened if it is not 1-D. That of a one-slot operator has one place.
class IndexedSlots {
 public:
  // Checks `dim`, and everything about `index` except its values. The caller has checked `array`.
  IndexedSlots(const char* op, Indexing indexing, ArgName array_arg, const at::Tensor& array,
               const at::Tensor& index, int64_t dim, bool drop);

  const at::Tensor& index() const { return index_copy_.defined() ? index_copy_ : index_; }
  const SlotIndices& indices() const { return indices_; }
  int64_t dim() const { return dim_; }
  int64_t rows() const { return rows_; }
  int64_t places() const { return places_; }
  bool is_flattened() const { return is_flattened_; }

  // The shape of the values that are read or written, with one dim for a flattened index.
  at::DimVector values_shape() const;
  // The shape of a read's result, which has all the dims of such an index.
  at::DimVector result_shape() const;
  void check_values_shape(ArgName arg, const at::Tensor& values) const;

  // Raises if an index on the CPU is out of range. Reading one on a GPU would synchronize, so the
  // kernel checks it, and must then be launched even if there is nothing to copy.
  void check_indices() const;
  bool kernel_must_check() const { return !drop_ && !index_.is_cpu() && index_.numel() > 0; }

  // The addresses that a write may change. The array must not be empty.
  AddressRange written_range() const;

  // Copies the index if it is not on the array's device, or if the write could overwrite it.
  void prepare_index(bool writes);

  // `values` is the source of a write or the output of a read. The plan may point into this object.
  void plan(GatherPlan& plan, const at::Tensor& values, bool writes);

  // Stores +0 where a read's index was out of range. The kernel wrote zeros there, but applying the
  // array's conjugate or negative bit turns them into -0.
  void zero_dropped(const at::Tensor& out) const;

 private:
  void check_one_slot_index(ArgName array_arg, int64_t dim);
  void check_many_slots_index(ArgName array_arg, int64_t dim);
  std::string subscript_of(const cpu::BadIndex& bad) const;
  void replace_index(at::Tensor copy);
  void locate_index();

  const char* op_;
  const at::Tensor& array_;
  const at::Tensor& index_;
  at::Tensor index_copy_;
  SlotIndices indices_;
  bool one_slot_, per_row_, is_flattened_, drop_;
  bool is_host_index_;  // one index on the CPU, which kernels get by value and so needs no copy
  int64_t dim_, rows_, places_, slots_;
};

}  // namespace ext
