// Defines the operators that ops/schemas.inc lists.
#include <c10/util/StringUtil.h>
#include <torch/library.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ext::ops::schemas {
namespace {

constexpr std::string_view kSchemas =
#include "ops/schemas.inc"
    ;

void define(torch::Library& library, std::string_view line) {
  static const std::map<std::string_view, at::Tag> kTags = {
      {"cudagraph_unsafe", at::Tag::cudagraph_unsafe},
      {"dynamic_output_shape", at::Tag::dynamic_output_shape},
      {"needs_exact_strides", at::Tag::needs_exact_strides},
  };
  std::vector<at::Tag> tags = {at::Tag::pt2_compliant_tag};
  for (size_t mark; (mark = line.rfind(" @")) != line.npos; line = line.substr(0, mark)) {
    tags.push_back(kTags.at(line.substr(mark + 2)));
  }
  if (std::ranges::count(tags, at::Tag::needs_exact_strides) == 0) {
    tags.push_back(at::Tag::flexible_layout);
  }
  library.def(std::string(line).c_str(), std::as_const(tags));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(ext, library) {
  // PyTorch insists that the meta kernels are registered from the module named here.
  library.set_python_module("torch_ext._integrations.tracing");
  for (const std::string_view line : c10::split(kSchemas, '\n')) {
    if (!line.empty() && line[0] != '#') define(library, line);
  }
}

}  // namespace ext::ops::schemas
