# Written by npu tune, which keeps the keys of a target but no comments.
version: 1
default_hw: "1x2"
generic:
  - "--iree-hal-target-device=#hal.device.target<\"local\", [#hal.executable.target<\"llvm-cpu\", \"radiance-muon-elf\", { cpu = \"generic-rv32\", cpu_features = \"+m,+zfinx\", data_layout = \"e-m:e-p:32:32-i64:64-n32-S128\", iree.encoding.resolver = #iree_cpu.cpu_encoding_resolver<>, link_ukernel_bitcode = false, max_stack_allocation_size = 32768 : i64, native_vector_size = 16 : i64, target_abi = \"ilp32\", target_triple = \"riscv32-unknown-unknown-eabi-elf\", ukernels = \"mmt4d\"}>]>"
  - "--iree-opt-data-tiling"
  - "--iree-global-opt-use-im2col-for-convs"
  - "--iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-convert-conv-to-channels-last)"
  - "--iree-input-demote-f64-to-f32=false"
plugin_flags:
targets:
  "1x1":
    - "--iree-llvmcpu-number-of-threads=8"
  "1x2":
    - "--iree-llvmcpu-number-of-threads=16"
  "2x1":
    - "--iree-llvmcpu-number-of-threads=16"
  "2x2":
    - "--iree-llvmcpu-number-of-threads=32"
  "3x1":
    - "--iree-llvmcpu-number-of-threads=24"
  "3x2":
    - "--iree-llvmcpu-number-of-threads=48"
  "4x1":
    - "--iree-llvmcpu-number-of-threads=32"
  "4x2":
    - "--iree-llvmcpu-number-of-threads=64"
models:
  "product":
    - "--iree-opt-const-expr-hoisting=true"
