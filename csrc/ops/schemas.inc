R"schemas(
# Every operator's schema, one to a line, followed by its tags. ops/schemas.cpp includes this file
# as a string, and torch_ext/_core/schemas.py reads it where there is no native library.
#
# Saved programs hold these schemas, so add new ones and never change one.
#
# Every operator also gets `pt2_compliant_tag` and `flexible_layout`: the kernels read any strides,
# so Inductor need not copy an input into its eager layout. `needs_exact_strides` takes the place of
# the latter where the result's strides depend on the inputs'.

# The common overload comes first: torch.ops tries them in this order.
stack(Tensor[] tensors, int dim=0) -> Tensor
stack.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)
stack.dtype_format(Tensor[] tensors, int dim=0, *, ScalarType? dtype=None, MemoryFormat? memory_format=None) -> Tensor @needs_exact_strides
_stack_into(Tensor[] tensors, int dim, Tensor(a!) out) -> ()

cat(Tensor[] tensors, int dim=0) -> Tensor @needs_exact_strides
cat.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)
_cat_into(Tensor[] tensors, int dim, Tensor(a!) out) -> ()

unbind(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]
unbind_copy(Tensor self, int dim=0) -> Tensor[]

range(Tensor start, Tensor end, Tensor step, *, ScalarType? dtype=None, Device? device=None) -> Tensor @dynamic_output_shape @cudagraph_unsafe

ranges(Tensor starts, Tensor ends, Tensor? steps=None, *, SymInt? output_size=None, Scalar fill=0, ScalarType? dtype=None, str on_overflow="error") -> (Tensor values, Tensor offsets) @dynamic_output_shape

shard_index(Tensor input, SymInt index_num, SymInt nshards, SymInt shard_id, int ignore_value=-1, *, str split="ceil") -> Tensor
shard_range(Tensor input, SymInt start, SymInt end, int fill=0) -> (Tensor local, Tensor foreign)

shard_route(Tensor input, SymInt index_num, SymInt nshards, *, str split="ceil", str out_of_range="error") -> (Tensor local, Tensor counts, Tensor order, Tensor inverse)

array_write(Tensor(a!) array, Tensor index, Tensor value, int dim=0, *, str out_of_range="error") -> ()
array_read(Tensor array, Tensor index, int dim=0, *, str out_of_range="error") -> Tensor
array_write_rows(Tensor(a!) array, Tensor index, Tensor value, int dim=1, *, str out_of_range="error") -> ()
array_read_rows(Tensor array, Tensor index, int dim=1, *, str out_of_range="error") -> Tensor
_array_record(Tensor(a!) array, Tensor(b!) length, Tensor index, Tensor value) -> ()
_array_record_many(Tensor(a!) array, Tensor(b!) length, Tensor index, Tensor values) -> ()
_array_splice(Tensor(a!) array, Tensor(b!) length, Tensor keep, Tensor values) -> ()

array_gather(Tensor array, Tensor index, int dim=0, *, str out_of_range="error", bool assume_unique=False) -> Tensor
array_scatter(Tensor(a!) array, Tensor index, Tensor values, int dim=0, *, str out_of_range="error", bool assume_unique=False) -> ()
_array_gather_backward(Tensor grad, Tensor index, SymInt slots, int dim, bool assume_unique) -> Tensor

# AOTInductor miscounts a keyword-only number that is left at its default, so there is none.
stack_padded(Tensor[] tensors, Scalar fill=0, int[] dims=[0], SymInt[]? length=None, SymInt multiple_of=1, *, str side="right") -> (Tensor padded, Tensor mask)

to_padded(Tensor values, Tensor offsets, Scalar fill=0, *, SymInt? length=None, str side="right", str on_overflow="error") -> (Tensor padded, Tensor mask) @dynamic_output_shape
to_packed(Tensor padded, Tensor lengths, *, SymInt? output_size=None, str side="right") -> (Tensor values, Tensor offsets) @dynamic_output_shape
# AOTInductor would miscount a keyword-only `fill` that is left at its default.
row_ids(Tensor offsets, SymInt? output_size=None, SymInt fill=-1) -> Tensor @dynamic_output_shape
_from_padded(Tensor padded, Tensor offsets, SymInt size, str side) -> Tensor
)schemas"
