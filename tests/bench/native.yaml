# A peer of the device's models: IREE's default flags, for this very processor.
version: 1
generic:
  - --iree-hal-target-device=local
  - --iree-hal-local-target-device-backends=llvm-cpu
  - --iree-llvmcpu-target-cpu=host
