/// @file
/// A module's parameters and buffers, and the memory in which accel knows them. That memory stays alive and in place.
/// When the program gives a tensor other memory, as `torch::load` does, the values are copied over and it is moved
/// back.
#pragma once

#include <accel/detail/torch/any_module.hpp>
#include <accel/detail/torch/device.hpp>
#include <accel/train/parameter.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace accel::detail {

class ModuleTensors {
 public:
  struct Entry : AnyTorchModule::Named {
    bool trained = false;
    std::size_t first = 0;      ///< The earliest entry of the same tensor. Of tied ones, only that has the rest.
    std::size_t parameter = 0;  ///< Its position among DataParallel's, if it is one of those.
    torch::Tensor memory = {};
    void* address = nullptr;
    torch::Tensor master = {};  ///< The floats behind trained 16-bit weights, which small updates would not move.
    std::uint32_t version = 0;  ///< The tensor's, when it last agreed with `master`.

    [[nodiscard]] const torch::Tensor& stored() const noexcept { return master.defined() ? master : memory; }
  };

  ModuleTensors(AnyTorchModule module, torch::Device device) : module_(std::move(module)) {
    std::unordered_map<const void*, std::size_t> by_address;
    for (AnyTorchModule::Named& named : module_.tensors()) {
      const std::size_t e = entries_.size();
      Entry& entry = entries_.emplace_back(Entry{std::move(named)});
      entry.trained = entry.is_parameter && entry.tensor.requires_grad();
      entry.first = by_tensor_.emplace(entry.tensor.unsafeGetTensorImpl(), e).first->second;
      if (entry.first == e) take_in(entry, device);
      if (entry.first == e && entry.trained && entry.tensor.numel() > 0) {
        const std::size_t other = by_address.emplace(entry.address, e).first->second;
        require(other == e, "the parameters ", quote(entries_[other].name), " and ", quote(entry.name),
                " are two tensors in the same memory. To tie them, register one tensor under both names.");
      }
      describe(entry);
    }
  }

  [[nodiscard]] const AnyTorchModule& module() const noexcept { return module_; }
  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const noexcept { return parameters_; }
  [[nodiscard]] const std::vector<Tensor>& buffers() const noexcept { return buffers_; }
  [[nodiscard]] std::string_view file_type_of(std::size_t buffer) const { return file_types_[buffer]; }

  /// Null if the tensor is not the module's.
  [[nodiscard]] const Entry* find(const torch::Tensor& tensor) const {
    const auto found = by_tensor_.find(tensor.unsafeGetTensorImpl());
    return found == by_tensor_.end() ? nullptr : &entries_[found->second];
  }

  /// Catches up with what the program has done to the module, or throws. With `look` it also compares 16-bit weights
  /// with their floats, which makes the host wait.
  void follow(bool look) {
    const torch::NoGradGuard no_grad;
    const std::vector<AnyTorchModule::Named> now = module_.tensors();
    std::vector<std::size_t> moved;
    for (std::size_t e = 0; e < std::max(now.size(), entries_.size()); ++e) {
      if (e >= now.size() || e >= entries_.size() || now[e].name != entries_[e].name) {
        const bool gained = now.size() > entries_.size();
        refuse(gained ? now[e].name : entries_[e].name, gained ? "has been added" : "has been removed");
      }
      const Entry& entry = entries_[e];
      const bool may_be_replaced = module_.nn() == nullptr && !entry.is_parameter && entry.first == e;  // By a script.
      if (!may_be_replaced && !now[e].tensor.is_same(entry.tensor))
        refuse(entry.name, "has been replaced by another tensor");
      if (entry.is_parameter && !entry.trained && entry.tensor.requires_grad()) {
        throw UsageError(cat(quote(entry.name),
                             " was frozen when its module was wrapped, so accel has no gradient for ",
                             "it. Wrap the module first, and call set_requires_grad(false) afterwards."));
      }
      if (entry.first == e && has_moved(entry, now[e].tensor)) moved.push_back(e);
    }
    if (!moved.empty()) move_back(moved, now);
    for (Entry& entry : entries_) {
      if (entry.master.defined()) update_master(entry, look);
    }
  }

  /// While the program's optimizer runs, a 16-bit parameter is its floats. Autograd is not told.
  void show_masters() {
    for (const Entry& entry : entries_) {
      if (entry.master.defined()) show(entry, entry.master);
    }
    shows_masters_ = true;
  }
  void hide_masters() {
    if (!std::exchange(shows_masters_, false)) return;
    for (const Entry& entry : entries_) {
      if (entry.master.defined()) show(entry, entry.memory);
    }
  }
  [[nodiscard]] bool shows_masters() const noexcept { return shows_masters_; }

  /// If accel has written the weights, autograd is told, so that it refuses a graph from before.
  void note_update(bool by_accel) {
    for (Entry& entry : entries_) {
      if (!entry.trained || !entry.memory.defined()) continue;
      if (by_accel) entry.tensor.unsafeGetTensorImpl()->bump_version();
      entry.version = version_of(entry);
    }
  }

 private:
  [[noreturn]] static void refuse(const std::string& name, const std::string& what) {
    throw UsageError(cat(quote(name), ' ', what, " since its module was wrapped. ",
                         "Do that before making the TorchParallel, or make a new one."));
  }

  static std::uint32_t version_of(const Entry& entry) { return static_cast<std::uint32_t>(entry.tensor._version()); }

  static void show(const Entry& entry, const torch::Tensor& data) {
    entry.tensor.unsafeGetTensorImpl()->shallow_copy_from(data.getIntrusivePtr());
  }

  static void take_in(Entry& entry, torch::Device device) {
    const torch::Tensor& tensor = entry.tensor;
    const std::string name = quote(entry.name);
    require(tensor.layout() == torch::kStrided && !tensor.is_quantized() && !tensor.is_nested(), name,
            " is sparse, nested or quantized. Make it dense, or keep it out of the module's registered tensors.");
    require(tensor.device() == device, name, " is on ", tensor.device().str(), ", but this rank computes on ",
            device.str(), ". Call module.to(accel::torch_device(group)) first.");
    const auto type = own_type(tensor.scalar_type());
    require(!entry.trained || (type && is_trainable(*type)), name, " is ", describe_torch(tensor),
            ", and accel trains Float, BFloat16 and Half. Convert it, or freeze it with set_requires_grad(false).");
    require(!entry.trained || tensor.is_leaf(), name, " is computed from other tensors. Register a leaf.");
    if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.variable_data().contiguous());
    entry.memory = tensor.variable_data();
    entry.address = entry.memory.data_ptr();
    entry.version = version_of(entry);
    if (entry.trained && tensor.scalar_type() != torch::kFloat) entry.master = entry.memory.to(torch::kFloat);
  }

  /// A frozen parameter of a type that accel does not know is kept like a buffer.
  void describe(Entry& entry) {
    const Entry& first = entries_[entry.first];
    const torch::Tensor& stored = first.stored();
    const auto type = own_type(stored.scalar_type());
    Tensor tensor{
        entry.name, {stored.sizes().begin(), stored.sizes().end()}, {stored.data_ptr(), type.value_or(DataType::u8)}};
    if (!stored.is_contiguous()) tensor.strides = {stored.strides().begin(), stored.strides().end()};
    if (!type) {
      const auto width = static_cast<std::size_t>(stored.element_size());
      tensor.shape.push_back(width);
      for (std::size_t& stride : tensor.strides) stride *= width;
      if (!tensor.strides.empty()) tensor.strides.push_back(1);
    }
    if (!entry.is_parameter || !type) {
      file_types_.push_back(type ? "" : file_type(stored.scalar_type()));
      return buffers_.push_back(std::move(tensor));
    }
    entry.parameter = parameters_.size();
    Parameter& parameter = parameters_.emplace_back(Parameter{entry.name, tensor.shape, tensor.data});
    parameter.frozen = !entry.trained;
    parameter.strides = tensor.strides;
    if (first.master.defined()) parameter.working_copy = {first.address, own_type(first.memory.scalar_type()).value()};
  }

  static bool has_moved(const Entry& entry, const torch::Tensor& tensor) {
    const torch::Tensor& memory = entry.memory;
    if (tensor.sizes() != memory.sizes() || tensor.dtype() != memory.dtype() || tensor.device() != memory.device())
      refuse(entry.name, cat("has changed from ", describe_torch(memory), " to ", describe_torch(tensor)));
    if (memory.data_ptr() != entry.address) refuse(entry.name, "has had its storage resized");
    return !tensor.is_same(entry.tensor) || tensor.data_ptr() != entry.address || tensor.strides() != memory.strides();
  }

  /// Tensors may have swapped places, so those that are in any of the old memory are copied out first.
  void move_back(const std::vector<std::size_t>& moved, const std::vector<AnyTorchModule::Named>& now) {
    const auto storage = [](const torch::Tensor& tensor) { return tensor.storage().unsafeGetStorageImpl(); };
    std::unordered_map<const void*, std::size_t> known_owners;
    for (const Entry& entry : entries_) {
      if (entry.memory.defined()) ++known_owners[storage(entry.memory)], ++known_owners[storage(entry.tensor)];
    }
    for (const std::size_t e : moved) {
      const Entry& entry = entries_[e];
      require(entry.tensor.is_alias_of(entry.memory) ||
                  entry.memory.storage().use_count() <= known_owners[storage(entry.memory)],
              quote(entry.name),
              " has been given other memory, and the program still holds the old, which accel would ",
              "overwrite. To swap values in and out, use clone() and copy_() under NoGradGuard, and not set_data().");
    }
    std::vector<torch::Tensor> values;
    for (const std::size_t e : moved) {
      const torch::Tensor& tensor = now[e].tensor;
      const auto has_it = [&](std::size_t other) { return tensor.is_alias_of(entries_[other].memory); };
      values.push_back(std::any_of(moved.begin(), moved.end(), has_it) ? tensor.clone() : tensor);
    }
    for (std::size_t i = 0; i < moved.size(); ++i) {
      const Entry& entry = entries_[moved[i]];
      entry.memory.copy_(values[i]);
      entry.tensor.set_data(entry.memory);
      if (entry.master.defined()) entry.tensor.unsafeGetTensorImpl()->bump_version();
      if (!now[moved[i]].tensor.is_same(entry.tensor)) module_.put_back(entry.name, entry.tensor);
    }
  }

  /// Where the program has written a 16-bit weight, that replaces the float. A write through `data()` leaves no trace
  /// in the version, so once one has been seen, every step compares.
  void update_master(Entry& entry, bool look) {
    const bool written = version_of(entry) != entry.version;
    if (!written && !look && !has_untraced_writes_) return;
    const torch::Tensor same = entry.master.to(entry.memory.dtype()) == entry.memory;
    if (look && !written && !same.all().item<bool>()) has_untraced_writes_ = true;
    entry.master.copy_(torch::where(same, entry.master, entry.memory));
    entry.version = version_of(entry);
  }

  AnyTorchModule module_;
  std::vector<Entry> entries_;
  std::unordered_map<const void*, std::size_t> by_tensor_;
  std::vector<Parameter> parameters_;
  std::vector<Tensor> buffers_;
  std::vector<std::string_view> file_types_;  // By buffer.
  bool has_untraced_writes_ = false;
  bool shows_masters_ = false;
};

}  // namespace accel::detail
