// The headers from which `generate` takes the bindings.

#include "iree/async/frontier_tracker.h"
#include "iree/async/notification.h"
#include "iree/async/util/proactor_pool.h"
#include "iree/hal/api.h"
#include "iree/hal/local/profile.h"
#include "iree/hal/local/transient_buffer.h"
#include "iree/hal/memory/slab_provider.h"
#include "iree/hal/utils/file_registry.h"
#include "iree/hal/utils/memory_file.h"
#include "iree/modules/hal/module.h"
#include "iree/runtime/api.h"

// The bytecode loader's header needs one that only a build generates.
iree_status_t iree_vm_bytecode_module_create(
    iree_vm_instance_t* instance, uint32_t flags, iree_const_byte_span_t archive,
    iree_allocator_t archive_allocator, iree_allocator_t allocator,
    iree_vm_module_t** out_module);
