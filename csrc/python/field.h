// Stacks, pads or packs one field of a batch straight from its samples.
#pragma once

#include "plans/segments.h"
#include "python/samples.h"

namespace ext::python::collation {

class Field {
 public:
  // Takes the first three arguments of join_samples. Returns false for samples that it cannot read,
  // or that break the rule.
  bool read(Objects objects);

  // The same, for samples that are stacked unless a rule has been parsed.
  bool read(PyObject* samples, std::optional<at::ScalarType> numpy_dtype);

  // The outputs must be contiguous. `extra` is undefined unless `extra_sizes` is set.
  void write(const at::Tensor& out, const at::Tensor& extra);

  at::ScalarType dtype;
  at::DimVector sizes;

  // The mask of a padded field, or the offsets of a packed one, if the rule asks for it.
  std::optional<at::DimVector> extra_sizes;
  at::ScalarType extra_dtype() const { return packs_ ? at::kInt : at::kBool; }

 private:
  bool parse_rule(PyObject* rule);
  bool cut_to_lengths();
  bool measure();

  StackPaddedPlan plan_for(const at::Tensor& out, at::IntArrayRef slice_sizes);
  void append_parts(const at::Tensor& out);
  void copy_parts(const at::Tensor& out);
  void cast_parts(const at::Tensor& out);
  void write_mask(const at::Tensor& mask);
  void write_offsets(const at::Tensor& offsets);

  THPObjectPtr held_;
  Samples samples_;

  // The rule. The samples may differ along `dims_`.
  bool packs_ = false, has_extra_ = false, pads_left_ = false;
  std::optional<at::ScalarType> cast_;
  std::optional<at::Scalar> number_;
  at::DimVector dims_, lengths_;
  int64_t multiple_ = 1;
  std::string_view on_overflow_;
  Fill fill_ = {};
};

// A tuple keeps the samples alive, whatever another thread or a key's __eq__ does to their list.
THPObjectPtr snapshot(PyObject* sequence);

}  // namespace ext::python::collation
