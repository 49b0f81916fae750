accel_add_process_tests(process process_subject subject.cpp SUBJECT
  faults.Shm faults.Gloo faults.Nccl faults.Join signals.Shm signals.Gloo signals.Nccl signals.Keyboard
  stops.Orphans stops.Pipes stops.Phases stops.Handlers
  restarts.Shm restarts.Gloo restarts.Nccl restarts.Rules restarts.Hosts
  launcher.Endings launcher.Output resources.Scale resources.Namespaces
  stragglers.Shm stragglers.Gloo stragglers.Nccl)
# These wait out timeouts, so they start first.
set_tests_properties(process.faults.Shm process.faults.Gloo process.faults.Nccl PROPERTIES COST 40)
