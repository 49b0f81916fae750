accel_add_process_tests(launch launch_probe probe.cpp PROBE
  situations.Situations starts.OneHost starts.ManyHosts starts.FirstProcess ports.ControlPort ports.Stores)
