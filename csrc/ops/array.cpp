#include "ops/array.h"

#include "ops/support/registration.h"
#include "ops/support/slots.h"

namespace ext::ops::array {

void write(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
           std::string_view out_of_range) {
  write_slots(kOperator<write>.name, Indexing::kOneSlot, array, index, value, dim, out_of_range,
              /*assume_unique=*/true);
}

void write_rows(at::Tensor& array, const at::Tensor& index, const at::Tensor& value, int64_t dim,
                std::string_view out_of_range) {
  write_slots(kOperator<write_rows>.name, Indexing::kOneSlotPerRow, array, index, value, dim,
              out_of_range, /*assume_unique=*/true);
}

at::Tensor read(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                std::string_view out_of_range) {
  return read_slots(kOperator<read>.name, Indexing::kOneSlot, array, index, dim, out_of_range);
}

at::Tensor read_rows(const at::Tensor& array, const at::Tensor& index, int64_t dim,
                     std::string_view out_of_range) {
  return read_slots(kOperator<read_rows>.name, Indexing::kOneSlotPerRow, array, index, dim,
                    out_of_range);
}

TORCH_LIBRARY_FRAGMENT(ext, library) {
  implement<write>(library);
  implement<read>(library);
  implement<write_rows>(library);
  implement<read_rows>(library);
  fall_through_conj_and_neg<write, read, write_rows, read_rows>(library);
}

}  // namespace ext::ops::array
