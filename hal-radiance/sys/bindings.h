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
#include "iree/runtime/api.h"
