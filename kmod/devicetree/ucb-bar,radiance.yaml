# SPDX-License-Identifier: (GPL-2.0-only OR MIT)
%YAML 1.2
---
$id: http://devicetree.org/schemas/ucb-bar,radiance.yaml#
$schema: http://devicetree.org/meta-schemas/core.yaml#

title: Radiance accelerator with a command processor

maintainers:
  - npu maintainers <root@localhost>

description:
  Radiance's cores behind the front end of docs/device.md, which adds command
  rings, an MMU, a copy engine and an interrupt. Rings and page tables must be
  reachable as coherent DMA memory.

properties:
  compatible:
    const: ucb-bar,radiance

  reg:
    items:
      - description:
          64 KiB of registers, and then a doorbell window of 64 KiB for each
          context. It starts at a multiple of 64 KiB.

  interrupts:
    items:
      - description: Level-triggered. It may be shared.

  clocks:
    description: All of them run while the device is awake, and stop while it is idle.
    minItems: 1
    maxItems: 8

  resets:
    description:
      All of them are pulsed together. They are the only way to stop a device
      that no longer answers.
    minItems: 1
    maxItems: 8

  power-domains:
    maxItems: 1

  iommus:
    maxItems: 1

  dma-coherent: true

  dma-noncoherent: true

required:
  - compatible
  - reg
  - interrupts

additionalProperties: false
