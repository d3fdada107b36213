// Usage: without_python LIBRARY. Calls an operator in a process that has no Python, and prints a
// line for each thing that it tries: the result, or the error.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/scalar_tensor.h>
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

namespace {

at::Tensor range(int64_t end, at::Device device) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("ext::range", "");
  const auto bound = [&](int64_t value) {
    return at::scalar_tensor(value, at::device(device).dtype(at::kLong));
  };
  torch::jit::Stack stack = {bound(0), bound(end), bound(1), at::kLong, device};
  op.callBoxed(stack);
  return stack[0].toTensor();
}

int64_t resident_bytes() {
  int64_t mapped_pages, resident_pages;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

void report(const char* name, int64_t (*attempt)()) {
  std::cout << name << ": ";
  try {
    std::cout << attempt() << "\n";
  } catch (const c10::Error& error) {
    std::cout << error.what_without_backtrace() << "\n";
  }
}

}  // namespace

int main(int count, char** args) {
  if (count != 2) return 2;
  if (dlopen(args[1], RTLD_NOW) == nullptr) {
    std::cerr << dlerror() << "\n";
    return 1;
  }
  report("has Python", []() -> int64_t { return dlsym(RTLD_DEFAULT, "Py_Initialize") != nullptr; });
  report("sum", [] { return range(1 << 20, at::kCPU).sum().item<int64_t>(); });
  report("meta", [] { return range(3, at::kMeta).numel(); });
  report("MiB kept", [] {
    const int64_t before = resident_bytes();
    range(8 << 20, at::kCPU);  // 64 MiB, which malloc would give back at once
    return (resident_bytes() - before) >> 20;
  });
}
