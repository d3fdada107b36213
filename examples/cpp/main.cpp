// Runs an AOTInductor package without Python, and compares its results with eager PyTorch's.
// Linking libtorch_ext.so is all that the package's torch_ext operators need. See export.py.
#include <ATen/core/ivalue.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

// Reads a list of tensors that torch.save wrote.
std::vector<at::Tensor> load_tensors(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot read ", path);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  const c10::IValue list = torch::jit::pickle_load(bytes);
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& each : list.toListRef()) tensors.push_back(each.toTensor());
  return tensors;
}

bool have_same_bits(const at::Tensor& first, const at::Tensor& second) {
  if (first.dtype() != second.dtype() || first.sizes() != second.sizes()) return false;
  const at::Tensor a = first.cpu().contiguous(), b = second.cpu().contiguous();
  return a.numel() == 0 || std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0;
}

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: run_package FOLDER\n";
    return 2;
  }
  const std::string folder = argv[1];
  torch::inductor::AOTIModelPackageLoader model(folder + "/model.pt2");
  const std::vector<at::Tensor> inputs = load_tensors(folder + "/inputs.pt");
  std::vector<at::Tensor> tensors = model.run(inputs);

  // The model may write to its inputs, so those are compared too.
  tensors.insert(tensors.end(), inputs.begin(), inputs.end());
  const std::vector<at::Tensor> expected = load_tensors(folder + "/expected.pt");
  TORCH_CHECK(tensors.size() == expected.size(), "expected.pt has ", expected.size(),
              " tensors; it must have ", tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    TORCH_CHECK(have_same_bits(tensors[i], expected[i]), "tensor ", i, " is not eager's");
  }
  std::cout << tensors.size() << " tensors are identical to eager's\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
