/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * What the driver gives to devcoredump when it has to recover the device: a
 * struct npu_dump, and then a struct npu_dump_context for each open context.
 *
 * Everything is little-endian. The structs may grow at their end, so a reader
 * takes their sizes from the file.
 */
#ifndef _UAPI_NPU_DUMP_H
#define _UAPI_NPU_DUMP_H

#include <linux/types.h>

#include "npu_hw.h"

/* "NPUD" */
#define NPU_DUMP_MAGIC			0x4455504e
/* Changes only if a reader of this version would go wrong. */
#define NPU_DUMP_VERSION		1
/* The registers from offset 0 on. */
#define NPU_DUMP_REGISTERS		256

/* An engine was stuck. The detail is the context that had it. */
#define NPU_DUMP_HUNG			1
/* The device refused or ignored a command. The detail is that command. */
#define NPU_DUMP_COMMAND		2
/* The device lost its state by itself, or is gone. */
#define NPU_DUMP_LOST			3
/* It did not power off or on. The detail is the NPU_POWER_* state wanted. */
#define NPU_DUMP_POWER			4

/**
 * struct npu_dump - the start of a dump
 * @magic: NPU_DUMP_MAGIC
 * @version: NPU_DUMP_VERSION
 * @size: bytes in this struct
 * @context_size: bytes in each struct npu_dump_context
 * @context_count: how many of those follow
 * @reason: NPU_DUMP_*
 * @detail: as the reason says
 * @resets: earlier resets that lost contexts
 * @time_ns: CLOCK_REALTIME
 * @registers: as they read before the recovery
 */
struct npu_dump {
	__le32 magic;
	__le32 version;
	__le32 size;
	__le32 context_size;
	__le32 context_count;
	__le32 reason;
	__le32 detail;
	__le32 resets;
	__le64 time_ns;
	__le32 registers[NPU_DUMP_REGISTERS];
};

/**
 * struct npu_dump_queue - where a queue stood; all zero if it does not exist
 * @head: from its struct npu_ring
 * @tail: likewise
 * @sleep: likewise
 * @packet: the one at @head
 */
struct npu_dump_queue {
	__le64 head;
	__le64 tail;
	__le64 sleep;
	struct npu_packet packet;
};

/**
 * struct npu_dump_context - one open context
 * @id: its index in the context table
 * @queue_mask: a bit for each queue that exists
 * @pid: the process that opened it, in the first PID namespace
 * @reserved: zero
 * @name: that process's name
 * @descriptor: its entry in the context table
 * @queues: by number
 */
struct npu_dump_context {
	__le32 id;
	__le32 queue_mask;
	__le32 pid;
	__le32 reserved;
	__u8 name[16];
	struct npu_context_descriptor descriptor;
	struct npu_dump_queue queues[NPU_MAX_QUEUES];
};

#endif /* _UAPI_NPU_DUMP_H */
