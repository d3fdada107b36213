#include "python/transport.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/strides.h>
#include <torch/csrc/Exceptions.h>

#include <system_error>

#include "ops/support/memory.h"
#include "ops/support/plain.h"
#include "python/convert.h"
#include "python/metadata.h"
#include "python/shared_segment.h"

namespace ext::python::collation {
namespace {

namespace py = pybind11;

// The metadata of a tensor. Without `strides` it is contiguous.
struct View {
  at::ScalarType dtype;
  at::DimVector sizes, strides;
  int64_t offset;

  View(py::handle given_dtype, py::handle given_sizes, py::handle given_strides, int64_t offset = 0)
      : offset(offset) {
    std::optional<at::ScalarType> parsed;
    TORCH_CHECK_TYPE(parse(given_dtype.ptr(), parsed) && parsed &&
                         parse(given_sizes.ptr(), sizes) &&
                         (given_strides.is_none() || parse(given_strides.ptr(), strides)),
                     "a leaf takes a dtype, a tuple of sizes, and a tuple of strides or None");
    dtype = *parsed;
    if (given_strides.is_none()) strides = c10::contiguous_strides(sizes);
  }

  // The bytes of its storage up to the end of its last element, or 0 if it has none.
  int64_t end() const {
    return at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype), offset);
  }
  int64_t begin() const { return std::min<int64_t>(offset * c10::elementSize(dtype), end()); }

  py::object on(c10::Storage storage) const {
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
        c10::scalarTypeToTypeMeta(dtype));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    return py::reinterpret_steal<py::object>(wrap(std::move(tensor)));
  }
};

template <class Argument>
std::shared_ptr<Segment> without_gil(std::shared_ptr<Segment> (*make)(Argument),
                                     Argument argument) {
  try {
    const py::gil_scoped_release released;
    return make(argument);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
}

// Returns None if the segment has no room for the leaf.
py::object empty_in_lease(Lease& lease, py::handle dtype, py::handle sizes, py::handle strides) {
  const View view(dtype, sizes, strides);
  std::optional<c10::Storage> storage = lease.allocate(view.end());
  return storage ? view.on(std::move(*storage)) : py::none();
}

py::object private_leaf(py::handle dtype, py::handle sizes, py::handle strides) {
  const View view(dtype, sizes, strides);
  return view.on(allocate_private_leaf(view.end()));
}

// Returns the id of the tensor's segment, and the arguments of Segment.receive. It returns None for
// a tensor that PyTorch must send, and NotImplemented for one to be copied into a segment first.
py::object send_leaf(py::handle object) {
  if (!THPVariable_CheckExact(object.ptr())) return py::none();
  const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
  if (!is_plain(tensor) || tensor.requires_grad() || !is_leaf(tensor.storage())) return py::none();
  Lease* const lease = lease_of(tensor.storage());
  if (!lease || has_conj_or_neg_bit(tensor))
    return py::reinterpret_borrow<py::object>(Py_NotImplemented);
  const Place place = lease->send(tensor.storage());
  return py::make_tuple(lease->hold.segment().id(), place.generation, place.offset, place.nbytes,
                        place.is_copied, dtype_object(tensor.scalar_type()),
                        as_tuple(tensor.sizes()), as_tuple(tensor.strides()),
                        tensor.storage_offset());
}

py::object receive(Segment& segment, int64_t generation, int64_t offset, int64_t nbytes,
                   bool is_copied, py::handle dtype, py::handle sizes, py::handle strides,
                   int64_t storage_offset) {
  const View view(dtype, sizes, strides, storage_offset);
  TORCH_INTERNAL_ASSERT(view.end() <= nbytes && offset + nbytes <= segment.capacity());
  return view.on(
      segment.receive({generation, offset, nbytes, is_copied}, view.begin(), view.end()));
}

}  // namespace

void bind_transport(PyObject* module) {
  auto scope = py::reinterpret_borrow<py::module_>(module);
  py::class_<Segment, std::shared_ptr<Segment>>(scope, "Segment", py::module_local())
      .def_static("create", [](int64_t capacity) { return without_gil(Segment::create, capacity); })
      .def_static("map", [](int descriptor) { return without_gil(Segment::map, descriptor); })
      .def_property_readonly("id", &Segment::id)
      .def_property_readonly("descriptor", &Segment::descriptor)
      .def_property_readonly("capacity", &Segment::capacity)
      .def_property_readonly("is_leased", &Segment::is_leased)
      .def_property_readonly("is_on_its_way", &Segment::is_on_its_way)
      .def_property_readonly("is_free", &Segment::is_free)
      .def_property_readonly("is_retired", &Segment::is_retired)
      .def("retire", &Segment::retire)
      .def("receive", torch::wrap_pybind_function(receive));
  py::class_<Lease, std::shared_ptr<Lease>>(scope, "Lease", py::module_local())
      .def(py::init<const std::shared_ptr<Segment>&>())
      .def("empty", torch::wrap_pybind_function(empty_in_lease));
  scope.def("private_leaf", torch::wrap_pybind_function(private_leaf));
  scope.def("send_leaf", torch::wrap_pybind_function(send_leaf));
}

}  // namespace ext::python::collation
