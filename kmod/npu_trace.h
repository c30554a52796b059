/* SPDX-License-Identifier: GPL-2.0-only */
/* Tracepoints. Submissions have none, since they never enter the kernel. */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM npu

#if !defined(NPU_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define NPU_TRACE_H

#include <linux/tracepoint.h>

#include "npu_buffer.h"
#include "npu_context.h"

TRACE_EVENT(npu_command,
	    TP_PROTO(const struct npu_device *ndev, u8 operation, u8 context, u8 queue, int result),
	    TP_ARGS(ndev, operation, context, queue, result),
	    TP_STRUCT__entry(__field(u32, device)
			     __field(u32, context)
			     __field(int, result)
			     __field(u8, operation)
			     __field(u8, queue)),
	    TP_fast_assign(__entry->device = npu_device_number(ndev);
			   __entry->context = context;
			   __entry->result = result;
			   __entry->operation = operation;
			   __entry->queue = queue;),
	    TP_printk("npu%u context=%u %s queue=%u result=%d", __entry->device, __entry->context,
		      __print_symbolic(__entry->operation,
				       { NPU_COMMAND_CONTEXT_START, "context_start" },
				       { NPU_COMMAND_CONTEXT_STOP, "context_stop" },
				       { NPU_COMMAND_CONTEXT_RESTART, "context_restart" },
				       { NPU_COMMAND_CONTEXT_ABORT, "context_abort" },
				       { NPU_COMMAND_QUEUE_START, "queue_start" },
				       { NPU_COMMAND_QUEUE_STOP, "queue_stop" },
				       { NPU_COMMAND_INVALIDATE, "invalidate" }),
		      __entry->queue, __entry->result)
);

DECLARE_EVENT_CLASS(npu_buffer,
		    TP_PROTO(const struct npu_buffer *buffer),
		    TP_ARGS(buffer),
		    TP_STRUCT__entry(__field(u32, device)
				     __field(u32, context)
				     __field(u32, handle)
				     __field(u32, flags)
				     __field(u64, address)
				     __field(u64, size)),
		    TP_fast_assign(__entry->device = npu_device_number(buffer->ctx->ndev);
				   __entry->context = buffer->ctx->id;
				   __entry->handle = buffer->handle;
				   __entry->flags = buffer->flags;
				   __entry->address = buffer->address;
				   __entry->size = buffer->size;),
		    TP_printk("npu%u context=%u handle=%u flags=%#x address=%#llx size=%llu",
			      __entry->device, __entry->context, __entry->handle, __entry->flags,
			      __entry->address, __entry->size)
);

DEFINE_EVENT(npu_buffer, npu_buffer_map,
	     TP_PROTO(const struct npu_buffer *buffer),
	     TP_ARGS(buffer)
);

DEFINE_EVENT(npu_buffer, npu_buffer_unmap,
	     TP_PROTO(const struct npu_buffer *buffer),
	     TP_ARGS(buffer)
);

DECLARE_EVENT_CLASS(npu_context,
		    TP_PROTO(const struct npu_context *ctx),
		    TP_ARGS(ctx),
		    TP_STRUCT__entry(__field(u32, device)
				     __field(u32, context)),
		    TP_fast_assign(__entry->device = npu_device_number(ctx->ndev);
				   __entry->context = ctx->id;),
		    TP_printk("npu%u context=%u", __entry->device, __entry->context)
);

DEFINE_EVENT(npu_context, npu_interrupt,
	     TP_PROTO(const struct npu_context *ctx),
	     TP_ARGS(ctx)
);

DEFINE_EVENT(npu_context, npu_wait_begin,
	     TP_PROTO(const struct npu_context *ctx),
	     TP_ARGS(ctx)
);

TRACE_EVENT(npu_wait_end,
	    TP_PROTO(const struct npu_context *ctx, int result),
	    TP_ARGS(ctx, result),
	    TP_STRUCT__entry(__field(u32, device)
			     __field(u32, context)
			     __field(int, result)),
	    TP_fast_assign(__entry->device = npu_device_number(ctx->ndev);
			   __entry->context = ctx->id;
			   __entry->result = result;),
	    TP_printk("npu%u context=%u result=%d", __entry->device, __entry->context,
		      __entry->result)
);

DECLARE_EVENT_CLASS(npu_device,
		    TP_PROTO(const struct npu_device *ndev),
		    TP_ARGS(ndev),
		    TP_STRUCT__entry(__field(u32, device)),
		    TP_fast_assign(__entry->device = npu_device_number(ndev);),
		    TP_printk("npu%u", __entry->device)
);

DEFINE_EVENT(npu_device, npu_power_off,
	     TP_PROTO(const struct npu_device *ndev),
	     TP_ARGS(ndev)
);

DEFINE_EVENT(npu_device, npu_power_on,
	     TP_PROTO(const struct npu_device *ndev),
	     TP_ARGS(ndev)
);

TRACE_EVENT(npu_reset,
	    TP_PROTO(const struct npu_device *ndev, int result),
	    TP_ARGS(ndev, result),
	    TP_STRUCT__entry(__field(u32, device)
			     __field(int, result)),
	    TP_fast_assign(__entry->device = npu_device_number(ndev);
			   __entry->result = result;),
	    TP_printk("npu%u result=%d", __entry->device, __entry->result)
);

#endif /* NPU_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE npu_trace
#include <trace/define_trace.h>
