# The built-in target of `npu compile`. docs/models.md describes the format.
version: 1
default_hw: 1x2

generic:
  # Only a full attribute can name the executable format. It replaces the --iree-llvmcpu-target-*
  # flags. Do not add +zhinx: Muon's 16-bit floats are bfloat16. The linker expands Zicond, and
  # needs three registers of the 31 with which a core can run all its warps.
  - >-
    --iree-hal-target-device=#hal.device.target<"local",
    [#hal.executable.target<"llvm-cpu", "radiance-muon-elf", {
    cpu = "generic-rv32",
    cpu_features = "+m,+zfinx,+zicond,+reserve-x29,+reserve-x30,+reserve-x31",
    data_layout = "e-m:e-p:32:32-i64:64-n32-S128",
    max_stack_allocation_size = 32768 : i64,
    native_vector_size = 16 : i64,
    target_abi = "ilp32",
    target_triple = "riscv32-unknown-unknown-eabi-elf",
    ukernels = "none"}>]>
  # The lanes of a warp then take neighbouring channels.
  - --iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-convert-conv-to-channels-last)
  # IREE would otherwise compute f64 as f32, in silence.
  - --iree-input-demote-f64-to-f32=false

# CLUSTERSxCORES. Each of a core's 8 warps runs one workgroup at a time.
targets:
  1x1: [--iree-llvmcpu-number-of-threads=8]
  1x2: [--iree-llvmcpu-number-of-threads=16]
  2x1: [--iree-llvmcpu-number-of-threads=16]
  2x2: [--iree-llvmcpu-number-of-threads=32]
  3x1: [--iree-llvmcpu-number-of-threads=24]
  3x2: [--iree-llvmcpu-number-of-threads=48]
  4x1: [--iree-llvmcpu-number-of-threads=32]
  4x2: [--iree-llvmcpu-number-of-threads=64]
