// copy_weights FROM TO TYPE MAX_FILE_BYTES: loads the tensors of FROM as f32 buffers, on two ranks, and saves them as
// TYPE. Those whose names begin with "unused" are left out.
#include <accel/ddp.hpp>

#include <cstdio>
#include <string>
#include <vector>

namespace {

void copy(accel::ProcessGroup<accel::Shm>& group, const std::vector<std::string>& arguments) {
  const accel::Safetensors file(arguments.at(1));
  std::vector<std::vector<float>> memory;
  std::vector<accel::Tensor> buffers;  // Unlike parameters, they may hold any value.
  for (const std::string& name : file.names()) {
    if (name.starts_with("unused")) continue;
    const std::vector<std::size_t> shape = file.shape(name).value();
    std::size_t size = 1;
    for (const std::size_t extent : shape) size *= extent;
    buffers.push_back({name, shape, memory.emplace_back(size).data()});
  }
  float weight = 0.5F;
  accel::DataParallel ddp(group, {{"own", {}, &weight}}, {.buffers = buffers});
  accel::load_weights(ddp, arguments.at(1), {.partial = true});

  accel::SaveOptions options{.max_file_bytes = std::stoul(arguments.at(4)),
                             .metadata = {{"note", file.metadata("note").value_or("")}}};
  for (const auto type : {accel::DataType::f64, accel::DataType::f16, accel::DataType::bf16}) {
    if (accel::name_of(type) == arguments.at(3)) options.type = type;
  }
  accel::save_weights(ddp, arguments.at(2), options);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  try {
    accel::launch_threads<accel::Shm>(2, [&](auto& group) { copy(group, arguments); });
  } catch (const accel::Error& error) {
    (void)std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
