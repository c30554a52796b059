# SPDX-License-Identifier: (GPL-2.0-only OR MIT)
%YAML 1.2
---
$id: http://devicetree.org/schemas/ucb-bar,radiance-cores.yaml#
$schema: http://devicetree.org/meta-schemas/core.yaml#

title: Radiance accelerator as built

maintainers:
  - npu maintainers <root@localhost>

description:
  Clusters of Muon cores with a reset register, finished bits and a window of
  DRAM. There is no command processor, MMU or interrupt. The tree that the
  chip's generator writes has a node for each register block, and this one
  takes their place.

properties:
  compatible:
    oneOf:
      - const: ucb-bar,radiance-cores
      - description: The emulator
        items:
          - const: ucb-bar,radiance-cores-emulated
          - const: ucb-bar,radiance-cores

  reg:
    minItems: 2
    items:
      - description: The reset aggregator
      - description: The shared address space of cluster 0, which is 1 MiB
      - description: That of cluster 1

  memory-region:
    items:
      - description:
          All 2 GiB that the cores can address, since they check no access. It
          must be aligned to its size, and not be reusable.

  ucb-bar,cores-per-cluster:
    $ref: /schemas/types.yaml#/definitions/uint32
    description: Muon cores in each cluster.
    enum: [1, 2]
    default: 2

  ucb-bar,gemmini:
    type: boolean
    description: The clusters have the Gemmini matrix unit.

  clocks:
    description: All of them run while the driver is bound.
    minItems: 1
    maxItems: 8

  resets:
    description: All of them are released while the driver is bound.
    minItems: 1
    maxItems: 8

required:
  - compatible
  - reg
  - memory-region

additionalProperties: false
