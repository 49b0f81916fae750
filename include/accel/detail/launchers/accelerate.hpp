/// @file
/// Hugging Face Accelerate: the config file that ACCEL_CONFIG names, its precision variables, and the path of
/// `accelerate launch` that starts one process without torchrun.
#pragma once

#include <accel/core/element.hpp>
#include <accel/detail/base/flat_yaml.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/launchers/launch_info.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

inline DataType parse_precision(std::string_view text, std::string_view source) {
  const std::string word = lower_case(trim(text));
  if (word == "fp16") return DataType::f16;
  if (word == "bf16") return DataType::bf16;
  require(parse_flag(word) == false, source, " is ", quote(text), ". accel offers no, fp16 and bf16.");
  return DataType::f32;
}

/// A config file, JSON or YAML, of any version. Values may be quoted or not.
class AccelerateConfig {
 public:
  AccelerateConfig(std::string_view bytes, std::string path) : path_(std::move(path)) {
    require(bytes.size() <= JsonLimits{}.bytes, path_, " is longer than the limit of ", JsonLimits{}.bytes, " bytes.");
    const std::string text = normalize_text(bytes);
    const bool json = trim(text).starts_with('{') || lower_case(path_).ends_with(".json");
    root_ = json ? parse_json(text, path_) : parse_flat_yaml(text, path_);
    require(root_.kind == Json::Kind::object && std::any_of(root_.items.begin(), root_.items.end(), is_known), path_,
            " is not an accelerate config: it has no distributed_type, num_processes or the like.");
  }

  static std::optional<AccelerateConfig> named_in(const LaunchInputs& inputs) {
    const auto path = inputs.env.text("ACCEL_CONFIG");
    if (!path) return std::nullopt;
    const auto bytes = inputs.read(*path);
    require(bytes.has_value(), "ACCEL_CONFIG is ", quote(*path), ", which cannot be read.");
    return AccelerateConfig(*bytes, *path);
  }

  [[nodiscard]] std::string source(std::string_view key) const { return cat(key, " in ", path_); }

  [[nodiscard]] std::optional<std::string> text(std::string_view key) const {
    const Json* value = root_.find(key);
    if (value == nullptr || value->kind == Json::Kind::null) return std::nullopt;
    require(value->kind != Json::Kind::array && value->kind != Json::Kind::object, source(key),
            " must be one value on one line.");
    return trim(value->text).empty() ? std::nullopt : std::optional(std::string(trim(value->text)));
  }

  [[nodiscard]] std::optional<Setting> number(std::string_view key, int least, int most = max_world_size) const {
    const auto written = text(key);
    if (!written) return std::nullopt;
    const auto real = parse_number<double>(*written);  // Other tools write 2 as 2.0.
    const int whole = real && is_finite(*real) && *real >= least && *real <= most ? static_cast<int>(*real) : least - 1;
    require(whole >= least && whole == *real, source(key), " is ", quote(*written), ". Set it to a whole number from ",
            least, " to ", most, '.');
    return Setting{whole, cat(key, ": ", whole, " in ", path_)};
  }

  [[nodiscard]] std::optional<bool> flag(std::string_view key) const {
    const auto written = text(key);
    if (!written) return std::nullopt;
    const auto value = parse_flag(*written);
    require(value.has_value(), source(key), " is ", quote(*written), ". Set it to true or false.");
    return value;
  }

  [[nodiscard]] std::optional<DataType> precision() const {
    if (const auto named = text("mixed_precision")) return parse_precision(*named, source("mixed_precision"));
    if (const auto half = flag("fp16")) return *half ? DataType::f16 : DataType::f32;
    return std::nullopt;
  }

  /// Makes `info` obey the file. What the launcher has settled already must agree with it.
  void apply(LaunchInfo& info) const {
    for (const Json& entry : root_.items) {
      if (!is_known(entry)) info.warnings.push_back(cat(source(quote(entry.key)), " is not a known key."));
    }
    const auto processes = number("num_processes", 1);
    apply_devices(info, processes);
    if (const auto ip = text("main_process_ip"); ip && info.rendezvous.via == Rendezvous::Via::address) {
      info.rendezvous.address.host = host_name(*ip, source("main_process_ip"));
    }
    if (const auto port = number("main_process_port", 0, highest_port); port && port->value != 0) {
      if (info.rendezvous.via == Rendezvous::Via::address) info.rendezvous.address.port = port->value;
    }
    if (info.assignment) {
      require(!processes || processes->value == info.assignment->world_size.value, processes ? processes->source : "",
              " contradicts ", info.assignment->world_size.source, " from ", info.launcher, ". Unset ACCEL_CONFIG.");
      return;
    }
    apply_machines(info);
    if (!processes) return;
    require(processes->value % info.hosts == 0, processes->source, " is the total over all machines, and does not ",
            "divide among ", info.hosts, " (num_machines). For uneven hosts, leave it out and set ACCEL_NPROC.");
    assign_once(info.ranks_here, {processes->value / info.hosts, processes->source});
  }

 private:
  void apply_devices(LaunchInfo& info, const std::optional<Setting>& processes) const {
    const std::string written = text("distributed_type").value_or("multi_gpu");
    const std::string type = lower_case(written);
    if (parse_flag(type) == false) {
      require(!processes || processes->value == 1, source("distributed_type: NO"), " contradicts ",
              processes ? processes->source : "", ". Use MULTI_GPU or MULTI_CPU.");
      if (!info.assignment && !processes) assign_once(info.ranks_here, {1, source("distributed_type: NO")});
    } else if (type != "multi_gpu" && type != "multi_cpu" && type != "data_parallel") {
      info.warnings.push_back(cat(source("distributed_type"), " is ", quote(written), ", which accel does not do. ",
                                  "The job runs as plain data parallelism."));
    }
    info.cpu_only |= flag("use_cpu").value_or(false) || type == "multi_cpu";
    if (auto ids = text("gpu_ids"); ids && lower_case(*ids) != "all" && !info.assignment) {
      std::erase_if(*ids, [](char letter) { return letter == '[' || letter == ']' || letter == ' '; });
      info.exports.set("CUDA_VISIBLE_DEVICES", *ids);
    }
  }

  void apply_machines(LaunchInfo& info) const {
    const auto machines = number("num_machines", 1);
    if (info.hosts > 1) {  // Every host of a scheduler's job gets one file, so its machine_rank means nothing.
      require(!machines || machines->value == info.hosts, machines ? machines->source : "", " contradicts the ",
              info.hosts, " hosts from ", info.launcher, '.');
      return;
    }
    const auto rank = number("machine_rank", 0);
    if (info.launcher == "none") info.launcher = "config";
    info.hosts = machines ? machines->value : 1;
    info.host = rank ? rank->value : 0;
    require(rank || info.hosts == 1, source("num_machines"), " is ", info.hosts, ", but machine_rank is not set.");
    require(info.host < info.hosts, rank ? rank->source : "", " is not below num_machines: ", info.hosts, '.');
  }

  static bool is_known(const Json& entry) {
    constexpr std::string_view keys =
        " command_file commands compute_environment debug distributed_type downcast_bf16 enable_cpu_affinity fp16 "
        "gpu_ids machine_rank main_process_ip main_process_port main_training_function mixed_precision num_machines "
        "num_processes rdzv_backend same_network use_cpu dynamo_backend additional_args aws_access_key_id "
        "aws_secret_access_key base_job_name ec2_instance_type iam_role_name image_uri profile py_version "
        "pytorch_version region sagemaker_inputs_file sagemaker_metrics_file transformers_version ";
    return keys.find(cat(' ', entry.key, ' ')) != std::string_view::npos || entry.key.ends_with("_config") ||
           entry.key.starts_with("tpu_");
  }

  std::string path_;
  Json root_;
};

/// `accelerate launch` on a CPU or on one GPU starts one process, whatever --num_processes says. It sets MASTER_ADDR
/// only if that was above 1, which is all that can be known of the number.
inline void apply_accelerate_launch(const Environment& env, LaunchInfo& info) {
  if (!env.has("ACCELERATE_USE_CPU")) return;
  info.cpu_only |= flag(env, "ACCELERATE_USE_CPU");
  if (info.launcher != "none") return;
  info.launcher = "accelerate";
  if (env.has("ACCEL_CONFIG")) return;
  const auto main = env.text("MASTER_ADDR");
  require(!main || main == "127.0.0.1", "accelerate launch set MASTER_ADDR but no RANK, so each machine would train ",
          "alone. Give it --multi_gpu, or start the program directly with ACCEL_CONFIG naming the config file.");
  if (env.has("ACCEL_NPROC")) return;
  if (!main) info.ranks_here = {1, "accelerate launch --num_processes=1"};
  if (main)
    info.warnings.emplace_back("accelerate launch passes --num_processes on only with --multi_gpu. Set ACCEL_NPROC.");
}

inline std::optional<DataType> offered_precision(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  std::optional<DataType> offered;
  // The variable has had three names. The older two are common words, and count only under a launcher.
  const bool launched = env.has("TORCHELASTIC_RUN_ID") || env.has("USE_CPU");
  std::string_view name = "ACCELERATE_MIXED_PRECISION";
  if (!env.has(name) && launched) name = env.has("MIXED_PRECISION") ? "MIXED_PRECISION" : "USE_FP16";
  if (const auto text = env.text(name)) {
    offered = name == "USE_FP16" && flag(env, name) ? DataType::f16 : parse_precision(*text, name);
  }
  const auto config = AccelerateConfig::named_in(inputs);
  const auto configured = config ? config->precision() : std::nullopt;
  if (offered && configured && offered != configured) {
    throw UsageError(cat(name, '=', *env.text(name), " contradicts ", config->source("the precision"), '.'));
  }
  return offered ? offered : configured;
}

}  // namespace accel::detail
