compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
downcast_bf16: 'no'
dynamo_config:
  dynamo_backend: INDUCTOR
gpu_ids: all
machine_rank: 1
main_process_ip: 127.0.0.1
main_process_port: 29501
mixed_precision: bf16
num_machines: 2
num_processes: 8
tpu_env: []
use_cpu: false
