#include "ops/table.h"

#include <torch/csrc/jit/frontend/function_schema_parser.h>

namespace ext::ops {

c10::OperatorHandle find_operator(const char* name) {
  const c10::OperatorName parsed = torch::jit::parseName(name);
  return c10::Dispatcher::singleton().findSchemaOrThrow(parsed.name.c_str(),
                                                        parsed.overload_name.c_str());
}

}  // namespace ext::ops
